"""The one reader of maps, masks and noise levels: HEALPix FITS tables and arrays.

An array in memory takes the same path as a .npy file, and is never changed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cmbforge.platform.files.columns import (
    FIELDS_BY_COUNT,
    mask_columns,
    picked_columns,
    picked_fields,
    require_fields,
    stokes_columns,
)
from cmbforge.platform.files.limits import check_file
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions, setting
from cmbforge.platform.files.map_sources import MapSource, Origin, origin_of
from cmbforge.platform.files.map_table import BeamTable, MapTable, open_map
from cmbforge.platform.files.map_values import (
    VALUES_AT_ONCE,
    array_unit,
    is_array,
    open_array,
    open_columns,
    read_columns,
    standardise,
    stated_units,
)
from cmbforge.platform.files.noise_levels import read_hits, read_inverse_variance, read_variance
from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.frames import Frame
from cmbforge.simulations.sphere.hierarchy import mask_at

__all__ = [
    "MapOptions",
    "MapSource",
    "SkyMaps",
    "count_maps",
    "fields_in",
    "holds_channels",
    "mask_options",
    "read_channel",
    "read_hits",
    "read_inverse_variance",
    "read_map_batches",
    "read_maps",
    "read_mask",
    "read_variance",
]

_KEPT_ABOVE = 0.99
_WARMEST_SKY = 4e6  # µK: above the CMB with its monopole, and below any dust's temperature


@dataclass(frozen=True)
class SkyMaps:
    """Maps as read: float32 `(sample, field, cell)`, NESTED, µK_CMB, COSMO, NaN where unseen.

    They are still at their own nside and in their own frame; `conform` takes them from there.
    """

    maps: Array
    fields: Fields
    frame: Frame
    beam_arcmin: float | None
    source: Origin
    beam_table: BeamTable | None = None
    frequency_ghz: float | None = None


def read_maps(
    source: MapSource, fields: Fields, options: MapOptions = NO_OPTIONS, channels: int = 1
) -> SkyMaps:
    """Every map of a source. With several channels, an array repeats its fields for each."""
    path = origin_of(source)
    return next(read_map_batches(path, fields, options, channels, batch_size=count_maps(path)))


def read_map_batches(
    source: MapSource,
    fields: Fields,
    options: MapOptions = NO_OPTIONS,
    channels: int = 1,
    batch_size: int | None = None,
) -> Iterator[SkyMaps]:
    """The maps of a source in order, by default some 4 MB at a time."""
    path = origin_of(source)
    if isinstance(path, Path) and not is_array(path):
        sky = _read_fits(path, fields, options)
        if channels > 1:
            raise _one_channel(path, channels)
        yield sky
        return
    array = open_array(path)
    rows = _field_rows(_picked_rows(array, options, path), fields, channels, path)
    nested = options.is_nested(None, path)
    factors = np.full((len(rows), 1), options.to_microkelvin(array_unit(path), path), np.float32)
    if options.is_iau(None, path) and "U" in fields:
        factors[len(fields) - 1 :: len(fields)] *= -1
    frame = options.resolve_frame(None, path)
    frequency_ghz = options.resolve_frequency(None, [array_unit(path)], path)
    batch_size = batch_size or max(1, VALUES_AT_ONCE // array[0].size)
    for start in range(0, len(array), batch_size):
        # Mapped afresh, or the pages already read would stay in this process's memory.
        maps = standardise(open_array(path)[start : start + batch_size].take(rows, 1), nested)
        maps *= factors
        yield SkyMaps(maps, fields, frame, options.beam_arcmin, path, None, frequency_ghz)


def read_channel(
    source: MapSource, fields: Fields, options: MapOptions, channel: int, channels: int
) -> Iterator[SkyMaps]:
    """One channel of an array that stacks `channels` of them, a map at a time."""
    path = origin_of(source)
    if not is_array(path):
        raise _one_channel(path, channels)
    rows = _field_rows(_picked_rows(open_array(path), options, path), fields, channels, path)
    own = replace(options, columns=tuple(np.reshape(rows, (channels, -1))[channel] + 1))
    return read_map_batches(path, fields, own, batch_size=1)


def holds_channels(source: MapSource, fields: Fields, options: MapOptions, channels: int) -> bool:
    """Whether a source is to be read as all of a sky's channels, and not as one of them."""
    path = origin_of(source)
    if isinstance(path, Path) and not is_array(path):
        check_file(path)
        return False
    count = len(_picked_rows(open_array(path), options.for_channels(channels)[0], path))
    return count not in FIELDS_BY_COUNT or count == channels * len(fields)


def count_maps(source: MapSource) -> int:
    """How many skies a source holds: one, unless it is an array `(sample, field, cell)`."""
    path = origin_of(source)
    return len(open_array(path)) if is_array(path) else 1


def fields_in(source: MapSource, options: MapOptions = NO_OPTIONS) -> Fields:
    """The fields of a source of one channel, from its header or its shape."""
    path = origin_of(source)
    if isinstance(path, Path) and not is_array(path):
        with open_map(path) as table:
            present = "".join(_sky_columns(table, options))
    else:
        present = FIELDS_BY_COUNT.get(len(_picked_rows(open_array(path), options, path)), "")
    return "TQU" if present == "TQU" else "QU" if present == "QU" else "T"


def mask_options(mask: Origin, of_maps: MapOptions) -> MapOptions:
    """A FITS mask has its own header; a bare array is taken to be laid out like the maps."""
    first = of_maps.channels[0] if of_maps.channels else of_maps
    return MapOptions(ordering=first.ordering, frame=first.frame) if is_array(mask) else NO_OPTIONS


def read_mask(source: MapSource, nside: int, options: MapOptions = NO_OPTIONS) -> Array:
    """A Galactic mask, bool `(cell,)`, that keeps a cell only where the source is 1 throughout."""
    path = origin_of(source)
    with open_columns(path) as table:
        names = [*table.columns]
        if options.columns:
            names = picked_columns(names, options.columns, path)
        elif not is_array(path):
            names = mask_columns(names, path)
        values, frame = read_columns(table, names, options)
    if np.any(values < -1e-3) or np.any(values > 1 + 1e-3):
        raise InputError(
            f"{path} has values from {np.nanmin(values):g} to {np.nanmax(values):g}, so it is not "
            "a mask; give one with 1 where the sky is kept and 0 where it is cut."
        )
    mask = mask_at(np.all(values > _KEPT_ABOVE, axis=0), nside, frame)
    if not mask.any():
        raise InputError(
            f"{path} keeps no whole pixel at nside {nside}; give a mask with 1 where the sky is "
            "kept, and without small holes."
        )
    return mask


def _read_fits(path: Path, fields: Fields, options: MapOptions) -> SkyMaps:
    with open_map(path) as table:
        columns = _sky_columns(table, options)
        require_fields("".join(columns), fields, path)
        units = stated_units(table, columns)
        factors = [options.to_microkelvin(units[field], path) for field in fields]
        convention = table.keyword("POLCCONV") or table.keyword("POL_CONV")
        if "U" in fields and options.is_iau(convention, path):
            factors[-1] *= -1
        beam_arcmin = options.resolve_beam(table.beam_arcmin(), path)
        frequency_ghz = options.resolve_frequency(table.frequency_ghz(), units.values(), path)
        maps, frame = read_columns(table, [columns[field] for field in fields], options)
        beam_table = table.beam_table()  # last, so that a compressed file is unpacked once
    maps *= np.array(factors, np.float32)[:, None]
    if "T" in fields and not options.columns and _is_too_warm(maps[0], columns["T"]):
        raise InputError(
            f"the column {columns['T']} of {path} is above 4 K all over, like the temperature of "
            f"dust and unlike a sky; if it is a brightness, name it with {setting('columns')}."
        )
    return SkyMaps(maps[None], fields, frame, beam_arcmin, path, beam_table, frequency_ghz)


def _one_channel(path: Origin, channels: int) -> InputError:
    return InputError(
        f"{path} holds one channel, but {channels} are needed; give a file for each channel."
    )


def _sky_columns(table: MapTable, options: MapOptions) -> dict[str, str]:
    if options.columns:
        return picked_fields([*table.columns], options.columns, table.path)
    return stokes_columns([*table.columns], table.path)


def _is_too_warm(values: Array, name: str) -> bool:
    return name.startswith("T") and bool(
        np.fmin.reduce(values[:: len(values) // 12]) > _WARMEST_SKY
    )


def _picked_rows(array: Array, options: MapOptions, path: Origin) -> list[int]:
    names = [str(row + 1) for row in range(array.shape[1])]
    return [int(name) - 1 for name in picked_columns(names, options.columns or (*names,), path)]


def _field_rows(rows: list[int], fields: Fields, channels: int, path: Origin) -> list[int]:
    present = None if len(rows) % channels else FIELDS_BY_COUNT.get(len(rows) // channels)
    if present is None:
        raise InputError(
            f"{path} has {len(rows)} fields, but {channels} channel(s) of {fields} need "
            f"{channels * len(fields)}; give it the shape (sample, field, cell)."
        )
    require_fields(present, fields, path)
    starts = range(0, len(rows), len(present))
    return [rows[start + present.index(field)] for start in starts for field in fields]
