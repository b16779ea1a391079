"""The one reader of maps, masks and variance maps: HEALPix FITS tables and .npy arrays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cmbforge.platform.files.columns import (
    FIELDS_BY_COUNT,
    mask_columns,
    stokes_columns,
    variance_columns,
)
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.files.map_table import MapTable, open_map
from cmbforge.platform.limits import check_file, check_map_nside
from cmbforge.simulations.conventions import Array, Fields, cell_count, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.frames import Frame
from cmbforge.simulations.regrid import mask_at, variance_at
from cmbforge.simulations.rings import ring_numbers

__all__ = [
    "MapOptions",
    "SkyMaps",
    "count_maps",
    "fields_in",
    "read_map_batches",
    "read_maps",
    "read_mask",
    "read_variance",
]

_UNSEEN_ABOVE = 1e29  # HEALPix marks unseen pixels with -1.6375e30
_KEPT_ABOVE = 0.99
_VALUES_AT_ONCE = 1 << 20


@dataclass(frozen=True)
class SkyMaps:
    """Maps as read: float32 `(sample, field, cell)`, NESTED, µK_CMB, COSMO, NaN where unseen.

    They are still at their own nside and in their own frame; `conform` takes them from there.
    """

    maps: Array
    fields: Fields
    frame: Frame
    beam_arcmin: float | None
    source: Path


def read_maps(
    path: Path | str, fields: Fields, options: MapOptions = NO_OPTIONS, channels: int = 1
) -> SkyMaps:
    """Every map in a file. With several channels, a .npy repeats its fields for each."""
    return next(read_map_batches(path, fields, options, channels, batch_size=count_maps(path)))


def read_map_batches(
    path: Path | str,
    fields: Fields,
    options: MapOptions = NO_OPTIONS,
    channels: int = 1,
    batch_size: int | None = None,
) -> Iterator[SkyMaps]:
    """The maps of a file in order, through a memory map, by default some 4 MB at a time."""
    path = Path(path)
    if not _is_array(path):
        if channels > 1:
            raise InputError(
                f"{path} holds one channel, but {channels} are needed; stack the channels' "
                "fields in a .npy file of shape (field, cell)."
            )
        yield _read_fits(path, fields, options, stokes_columns)
        return
    count, field_count, cells = _open_array(path).shape
    rows = _field_rows(field_count, fields, channels, path)
    nested = options.is_nested(None, path)
    factor = options.to_microkelvin(None, path)
    frame = options.resolve_frame(None, path)
    batch_size = batch_size or max(1, _VALUES_AT_ONCE // (field_count * cells))
    for start in range(0, count, batch_size):
        # Mapped afresh, or the pages already read would stay in this process's memory.
        maps = _standardise(_open_array(path)[start : start + batch_size].take(rows, 1), nested)
        maps *= factor
        yield SkyMaps(maps, fields, frame, options.beam_arcmin, path)


def count_maps(path: Path | str) -> int:
    return len(_open_array(Path(path))) if _is_array(Path(path)) else 1


def fields_in(path: Path | str) -> Fields:
    """The fields of a file of one channel, from its header."""
    path = Path(path)
    if _is_array(path):
        present = FIELDS_BY_COUNT.get(_open_array(path).shape[1], "")
    else:
        with open_map(path) as table:
            present = "".join(stokes_columns([*table.columns], path))
    return "TQU" if present == "TQU" else "QU" if present == "QU" else "T"


def read_mask(path: Path | str, nside: int, options: MapOptions = NO_OPTIONS) -> Array:
    """A Galactic mask, bool `(cell,)`, that keeps a cell only where the file holds 1 throughout."""
    path = Path(path)
    if _is_array(path):
        values = _standardise(_one_sample(path).copy(), options.is_nested(None, path))
        frame = options.resolve_frame(None, path)
    else:
        with open_map(path) as table:
            values, frame = _read_columns(table, mask_columns([*table.columns], path), options)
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


def read_variance(
    path: Path | str,
    nside: int,
    fields: Fields,
    options: MapOptions = NO_OPTIONS,
    mask: Array | None = None,
) -> Array:
    """Noise variances in µK² per pixel of `nside`, Galactic, `(field, cell)`.

    The unit is squared whether or not it is written so. Where `mask` cuts the sky the file may
    be unseen or zero, and the field's largest variance stands in.
    """
    path = Path(path)
    if _is_array(path):
        array = _one_sample(path)
        rows = _field_rows(len(array), fields, 1, path)
        variance = _standardise(array[rows], options.is_nested(None, path))
        variance *= options.to_microkelvin(None, path, squared=True)
        frame = options.resolve_frame(None, path)
    else:
        read = _read_fits(path, fields, options, variance_columns, squared=True)
        variance, frame = read.maps[0], read.frame
    variance[variance <= 0] = np.nan
    variance = variance_at(variance, nside, frame)
    unknown = np.isnan(variance).any(axis=0)
    if count := np.count_nonzero(unknown if mask is None else unknown & mask):
        raise InputError(
            f"{path} has no positive variance in {count} kept pixels at nside {nside}; "
            "mask them, or check that it is a variance map."
        )
    return np.where(unknown, np.nanmax(variance, axis=1, keepdims=True), variance)


def _read_fits(
    path: Path,
    fields: Fields,
    options: MapOptions,
    find_columns: Callable[[list[str], Path], dict[str, str]],
    *,
    squared: bool = False,
) -> SkyMaps:
    with open_map(path) as table:
        columns = find_columns([*table.columns], path)
        _require_fields("".join(columns), fields, path)
        names = [columns[field] for field in fields]
        # Writers often state the unit of the first field alone.
        shared = next(filter(None, map(table.unit, columns.values())), None)
        factors = [
            options.to_microkelvin(table.unit(name) or shared, path, squared=squared)
            for name in names
        ]
        if "U" in fields and not squared and _is_iau(table):
            factors[-1] *= -1
        beam_arcmin = options.resolve_beam(table.beam_arcmin(), path)
        maps, frame = _read_columns(table, names, options)
    maps *= np.array(factors, np.float32)[:, None]
    return SkyMaps(maps[None], fields, frame, beam_arcmin, path)


def _read_columns(table: MapTable, names: list[str], options: MapOptions) -> tuple[Array, Frame]:
    nested = options.is_nested(table.keyword("ORDERING"), table.path)
    frame = options.resolve_frame(table.keyword("COORDSYS"), table.path)
    maps = np.empty((len(names), cell_count(table.nside)), np.float32)
    for row, name in enumerate(names):
        maps[row] = _standardise(table.values(name), nested)
    return maps, frame


def _is_iau(table: MapTable) -> bool:
    stated = table.keyword("POLCCONV") or table.keyword("POL_CONV") or "COSMO"
    if stated.upper() not in ("COSMO", "IAU"):
        raise InputError(f"{table.path} has POLCCONV = '{stated}'; set it to COSMO or IAU.")
    return stated.upper() == "IAU"


def _standardise(values: Array, nested: bool) -> Array:
    """`(..., cell)` as float32 in NESTED order with NaN for unseen. May overwrite `values`."""
    with np.errstate(over="ignore"):
        values = np.asarray(values, np.float32)
    if not -_UNSEEN_ABOVE <= values.min() <= values.max() <= _UNSEEN_ABOVE:
        values[np.abs(values) > _UNSEEN_ABOVE] = np.nan
    if nested:
        return values
    reordered = np.empty(values.shape, np.float32)
    for start in range(0, values.shape[-1], _VALUES_AT_ONCE):
        stop = min(start + _VALUES_AT_ONCE, values.shape[-1])
        sources = ring_numbers(nside_of(values), start, stop)
        values.take(sources, axis=-1, out=reordered[..., start:stop], mode="clip")
    return reordered


def _require_fields(present: str, fields: Fields, path: Path) -> None:
    if not set(fields) <= set(present):
        held = "only temperature" if present == "T" else f"only {' and '.join(present)}"
        raise InputError(
            f"{path} holds {held}, but {fields} is needed; give a map with the fields "
            f"{', '.join(fields)}."
        )


def _field_rows(count: int, fields: Fields, channels: int, path: Path) -> list[int]:
    present = None if count % channels else FIELDS_BY_COUNT.get(count // channels)
    if present is None:
        raise InputError(
            f"{path} has {count} fields, but {channels} channel(s) of {fields} need "
            f"{channels * len(fields)}; save it with the shape (sample, field, cell)."
        )
    _require_fields(present, fields, path)
    starts = range(0, count, len(present))
    return [start + present.index(field) for start in starts for field in fields]


def _is_array(path: Path) -> bool:
    return path.suffix.lower() == ".npy"


def _open_array(path: Path) -> Array:
    """A .npy file as a read-only memory map, `(sample, field, cell)`."""
    check_file(path)
    try:
        array: Array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"{path} is truncated or not a plain array; write it again with numpy.save."
        ) from error
    shaped = 1 <= array.ndim <= 3 and array.size and array.shape[-1] == cell_count(nside_of(array))
    if not shaped or array.dtype.kind not in "fiub":
        raise InputError(
            f"{path} holds {array.dtype} values of shape {array.shape}; save real HEALPix maps "
            "as (cell), (field, cell) or (sample, field, cell), with 12 nside² cells."
        )
    check_map_nside(nside_of(array), path)
    return array.reshape((1,) * (3 - array.ndim) + array.shape)


def _one_sample(path: Path) -> Array:
    array = _open_array(path)
    if len(array) > 1:
        raise InputError(f"{path} holds {len(array)} maps where one is needed; save only one.")
    sample: Array = array[0]
    return sample
