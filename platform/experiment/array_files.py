"""Arrays that stand where an experiment takes a file's path.

Each is written once, under a name made of its contents, to a private folder that lasts as long as
the process. That is long enough: a store keeps what it needs, and knows a file by its contents.
"""

import hashlib
import io
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from cmbforge.platform.files.map_sources import MapArray, origin_of
from cmbforge.platform.folders import write_atomically
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError


def map_file(maps: Any, key: str) -> str:
    """The path of a .npy file of these maps, with NaN where they are masked."""
    content = io.BytesIO()
    np.save(content, _numbers(maps, key), allow_pickle=False)
    return _written(content.getvalue(), key, ".npy")


def table_file(table: Any, key: str, by_multipole: bool) -> str:
    """The path of a text table, by multipole or else by frequency.

    `table` is one column from ℓ = 0, a dict of named columns, or all the columns of a file, which
    run along its longer axis. A dict with no `ell` begins at ℓ = 0.
    """
    header = ""
    if isinstance(table, Mapping):
        values = _numbers([*table.values()], key)
        if values.ndim != 2:
            raise InputError(f"Each column of {key} is one value for each ℓ: give 1-D arrays.")
        names = [*map(str, table)]
        if by_multipole and "ell" not in names:
            names, values = ["ell", *names], np.vstack([np.arange(values.shape[1]), values])
        header, values = " ".join(names), values.T
    elif (values := _numbers(table, key)).ndim != 2 and not by_multipole:
        raise InputError(f"{key} has the shape {values.shape}: give rows of GHz and response.")
    elif values.ndim == 1:
        values = np.column_stack([np.arange(len(values)), values])
    elif values.ndim != 2:
        raise InputError(f"{key} has the shape {values.shape}: give a table by multipole.")
    elif len(values) < values.shape[1]:
        values = values.T
    content = io.BytesIO()
    np.savetxt(content, values, "%.17g", header=header, comments="", encoding="utf-8")
    return _written(content.getvalue(), key, ".txt")


def _numbers(given: Any, key: str) -> Array:
    array = origin_of(given, key)
    assert isinstance(array, MapArray)
    if array.unit or array.values.dtype.kind not in "fiub":
        raise InputError(
            f"{key} holds {array.unit or array.values.dtype} values: give plain real numbers, and "
            "any unit as {'path': array, 'unit': 'uK'}."
        )
    return np.ascontiguousarray(array.values)


def _written(content: bytes, key: str, suffix: str) -> str:
    """The name has the key, so that a message about the file says which array is meant."""
    path = Path(_folder().name) / f"{key}-{hashlib.sha256(content).hexdigest()[:16]}{suffix}"
    if not path.exists():
        write_atomically(path, content, durable=False)
    return str(path)


@cache
def _folder() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="cmbforge-arrays-")
