"""`cmbforge cache`: CAMB's results, kept between commands in a folder that the user can clear."""

import hashlib
import inspect
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from zipfile import BadZipFile

import numpy as np
from numpy.lib.npyio import NpzFile

from cmbforge.platform.folders.whole_files import whole_file
from cmbforge.platform.runtime.progress import note
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

_ENTRY = re.compile(r"camb-[0-9a-f]{64}\.npz")


@dataclass(frozen=True)
class CacheContents:
    """What the cache holds."""

    folder: Path
    """CMBFORGE_CACHE, or else the system's place for caches."""
    entries: int
    """The number of results."""
    size_bytes: int
    """Of all of them."""


def cache(*, clear: bool = False) -> CacheContents:
    """Say where CAMB's results are kept and how much they take, or remove them.

    Args:
        clear: Remove the entries, and no other file. No store or model needs them.

    Returns:
        What the cache held when it was called.

    Raises:
        InputError: If an entry cannot be removed.
    """
    folder = _folder()
    files = [path for path in folder.glob("*.npz") if _ENTRY.fullmatch(path.name)]
    contents = CacheContents(folder, len(files), sum(path.stat().st_size for path in files))
    for path in files if clear else ():
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(
                f"{path} cannot be removed ({error.strerror}): check the folder's permissions."
            ) from None
    return contents


class CambCache:
    """The results of the code in `modules`, by the arguments that it was given.

    A key holds CAMB's version and the modules' text, and so every setting of accuracy.
    """

    def __init__(self, *modules: ModuleType) -> None:
        self._code = [version("camb"), *map(inspect.getsource, modules)]
        self._folder = _folder()
        self._has_told = False

    def read(self, arguments: object) -> dict[str, Array] | None:
        """The arrays kept for these arguments, or None if they are absent or damaged."""
        damage = (OSError, EOFError, ValueError, RuntimeError, BadZipFile)
        with suppress(*damage), self._path(arguments).open("rb") as file, NpzFile(file) as entry:
            # Each array has a checksum, but the list of them has none.
            arrays = dict(entry)
            if arrays.pop("names", np.array([])).tolist() == list(arrays) != []:
                return arrays
        return None

    def write(self, arguments: object, arrays: Mapping[str, Array]) -> None:
        """Keep the arrays if the folder can be written, and tell the user the first time."""
        message = f"CAMB's results are kept in {self._folder}; see `cmbforge cache`."
        try:
            with whole_file(self._path(arguments), durable=False) as path, path.open("wb") as file:
                np.savez(file, allow_pickle=False, names=list(arrays), **arrays)
        except InputError, OSError:
            message = f"CAMB's results cannot be kept in {self._folder}: set CMBFORGE_CACHE."
        if not self._has_told:
            note(message)
        self._has_told = True

    def _path(self, arguments: object) -> Path:
        key = json.dumps([self._code, arguments], sort_keys=True)
        return self._folder / f"camb-{hashlib.sha256(key.encode()).hexdigest()}.npz"


def _folder() -> Path:
    import pooch

    return Path(os.environ.get("CMBFORGE_CACHE") or pooch.os_cache("cmbforge")).expanduser()
