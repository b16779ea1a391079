"""The values of a map, from a HEALPix FITS table or an array, brought to NESTED order."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cmbforge.platform.files.limits import check_file, check_map_nside
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.files.map_sources import MapArray, Origin
from cmbforge.platform.files.map_table import MapTable, open_map
from cmbforge.simulations.conventions import Array, cell_count, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.frames import Frame
from cmbforge.simulations.sphere.rings import ring_numbers

VALUES_AT_ONCE = 1 << 20
_UNSEEN_ABOVE = 1e29  # HEALPix marks unseen pixels with -1.6375e30


@dataclass(frozen=True)
class ArrayColumns:
    """One map's array `(row, cell)`, as a table with no header whose columns go by number."""

    path: Origin
    array: Array

    @property
    def nside(self) -> int:
        """The resolution that the number of cells shows."""
        return nside_of(self.array)

    @property
    def columns(self) -> dict[str, int]:
        """Each row's index, by its number from 1."""
        return {str(row + 1): row for row in range(len(self.array))}

    def keyword(self, name: str) -> None:
        """An array has no header."""

    def unit(self, name: str) -> str | None:
        """The same for every row."""
        return array_unit(self.path)

    def values(self, name: str) -> Array:
        """A copy of one row."""
        return np.array(self.array[self.columns[name]])


MapColumns = MapTable | ArrayColumns


@contextmanager
def open_columns(path: Origin) -> Iterator[MapColumns]:
    """A file or an array that holds one map."""
    if isinstance(path, Path) and not is_array(path):
        with open_map(path) as table:
            yield table
        return
    array = open_array(path)
    if len(array) > 1:
        raise InputError(f"{path} holds {len(array)} maps where one is needed; give only one.")
    yield ArrayColumns(path, array[0])


def read_columns(table: MapColumns, names: list[str], options: MapOptions) -> tuple[Array, Frame]:
    """Float32 `(column, cell)` in the file's own unit, and the frame that they are in."""
    nested = options.is_nested(table.keyword("ORDERING"), table.path)
    frame = options.resolve_frame(table.keyword("COORDSYS"), table.path)
    maps = np.empty((len(names), cell_count(table.nside)), np.float32)
    for row, name in enumerate(names):
        maps[row] = standardise(table.values(name), nested)
    return maps, frame


def stated_units(table: MapColumns, columns: dict[str, str]) -> dict[str, str | None]:
    """The unit of each field's column. Writers often state that of the first alone."""
    shared = next(filter(None, map(table.unit, columns.values())), None)
    return {field: table.unit(name) or shared for field, name in columns.items()}


def standardise(values: Array, nested: bool) -> Array:
    """`(..., cell)` as float32 in NESTED order with NaN for unseen. May overwrite `values`."""
    with np.errstate(over="ignore"):
        values = np.asarray(values, np.float32)
    if not -_UNSEEN_ABOVE <= values.min() <= values.max() <= _UNSEEN_ABOVE:
        values[np.abs(values) > _UNSEEN_ABOVE] = np.nan
    if nested:
        return values
    reordered = np.empty(values.shape, np.float32)
    for start in range(0, values.shape[-1], VALUES_AT_ONCE):
        stop = min(start + VALUES_AT_ONCE, values.shape[-1])
        sources = ring_numbers(nside_of(values), start, stop)
        values.take(sources, axis=-1, out=reordered[..., start:stop], mode="clip")
    return reordered


def is_array(path: Origin) -> bool:
    """Whether it is an array, in memory or in a .npy file, and so has no header."""
    return isinstance(path, MapArray) or path.suffix.lower() == ".npy"


def array_unit(path: Origin) -> str | None:
    """The unit that an array states, as only an astropy quantity does."""
    return path.unit if isinstance(path, MapArray) else None


def open_array(path: Origin) -> Array:
    """An array's values, read-only, as `(sample, field, cell)`. A file is mapped into memory."""
    array = path.values if isinstance(path, MapArray) else _mapped(path)
    shaped = 1 <= array.ndim <= 3 and array.size and array.shape[-1] == cell_count(nside_of(array))
    if not shaped or array.dtype.kind not in "fiub":
        raise InputError(
            f"{path} holds {array.dtype} values of shape {array.shape}; give real HEALPix maps "
            "as (cell), (field, cell) or (sample, field, cell), with 12 nside² cells."
        )
    check_map_nside(nside_of(array), path)
    return array.reshape((1,) * (3 - array.ndim) + array.shape)


def _mapped(path: Path) -> Array:
    check_file(path)
    try:
        array: Array = np.lib.format.open_memmap(path, mode="r")
    except (OSError, ValueError, EOFError) as error:
        raise InputError(
            f"{path} is truncated or not a plain array; write it again with numpy.save."
        ) from error
    return array
