"""Where maps come from: a file, or an array in memory, which is read as a .npy file would be."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError


@dataclass(frozen=True, eq=False)
class MapArray:
    """Maps in memory, with the name by which messages call them."""

    name: str
    values: Array
    """Read-only, as they may be the caller's own. NaN where they were masked."""
    unit: str | None = None
    """What an astropy quantity states, as a file's header would."""

    def __str__(self) -> str:
        return self.name


type Origin = Path | MapArray
"""A source as the readers hold it. Its `str` names it in a message."""

type MapSource = str | os.PathLike[str] | MapArray | ArrayLike
"""A FITS or .npy file, or an array `(cell)`, `(field, cell)` or `(sample, field, cell)`.

The array may be masked, an astropy quantity, or a list of the maps of its fields.
"""

type MapSources = MapSource | Iterable[MapSource]
"""One source or several. A list of equally long `(cell)` arrays is one: the fields of a sky."""


def origin_of(source: MapSource, name: str = "the array") -> Origin:
    """A file's path, or the array under `name`. Only a list or a masked array is copied."""
    if isinstance(source, MapArray):
        return source
    if isinstance(source, str | os.PathLike):
        return Path(source)
    try:
        values = _plain(source).view()
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{name} is no array of maps ({str(error).rstrip('.')}); give a file's path, or maps "
            "of one nside as (cell), (field, cell) or (sample, field, cell)."
        ) from None
    values.flags.writeable = False
    if len(units := _units(source)) > 1:
        raise InputError(f"the maps of {name} differ in their units; convert them to one.")
    return MapArray(name, values, next(iter(units), None))


def each_source(sources: MapSources) -> Iterator[MapSource]:
    """The sources one by one. Files stay as they were spelled, and arrays are numbered from 1."""
    if not isinstance(sources, Iterable) or _is_one(sources):
        one: Any = sources
        yield one if _is_path(one) else origin_of(one)
        return
    for number, source in enumerate(sources, 1):
        yield source if _is_path(source) else origin_of(source, f"array {number}")


def name_of(source: MapSource) -> str:
    """A file as it was spelled, or an array's name."""
    return str(source if _is_path(source) else origin_of(source))


def _is_path(source: object) -> bool:
    return isinstance(source, str | os.PathLike)


def _is_one(sources: Iterable[Any]) -> bool:
    if isinstance(sources, list | tuple):
        shapes = {getattr(each, "shape", None) for each in sources}
        if len(shapes) == 1 and (shape := shapes.pop()) is not None:
            return len(shape) <= 1 and not _is_path(sources[0])
        return bool(sources) and isinstance(sources[0], int | float)
    if hasattr(sources, "__array__"):
        return not (isinstance(sources, np.ndarray) and sources.dtype.kind in "UO")
    return _is_path(sources)


def _plain(source: Any) -> Array:
    if isinstance(source, list | tuple) and source and not np.isscalar(source[0]):
        return np.stack([_plain(each) for each in source])  # NumPy's own would drop their masks
    values = np.asarray(source)
    if np.ma.is_masked(source) and values.dtype.kind in "fiub":
        return np.where(source.mask, np.float32(np.nan), values)
    return values


def _units(source: Any) -> set[str | None]:
    if isinstance(source, list | tuple) and source and not np.isscalar(source[0]):
        return set().union(*map(_units, source))
    return {str(getattr(source, "unit", "")) or None}
