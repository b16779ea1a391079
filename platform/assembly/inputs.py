"""The user's files that an experiment names."""

import hashlib
import os
from pathlib import Path

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.simulations.errors import InputError

FOLDER_BYTES = 10**9  # the most that is read of a folder
BLOCK_BYTES = 2**16


def input_digest(experiment: Experiment) -> str:
    """A hash that changes with any file's contents, or with any folder's sizes and dates."""
    digest = hashlib.sha256()
    for path in experiment.input_paths().values():
        if path.is_dir():
            for item in _items(path):
                digest.update(stamp(item))
        else:
            digest.update(bytes.fromhex(content_digest(path)))
    return digest.hexdigest()


def content_digest(path: Path) -> str:
    """A hash of a file's bytes, or of a folder's names and bytes, wherever and whenever it lies."""
    if path.is_dir():
        digest, items = hashlib.sha256(), [item for item in _items(path) if item.is_file()]
        for item in items:
            digest.update(os.fsencode(item.name) + _sampled(item, FOLDER_BYTES // len(items)))
        return digest.hexdigest()
    if not path.is_file():
        raise InputError(f"{path} does not exist: correct that path in the experiment.")
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def stamp(path: Path) -> bytes:
    """What stands for one of many large files, as reading them all would take too long."""
    status = path.stat()
    return f"{path.name} {status.st_size} {status.st_mtime_ns}\n".encode()


def _items(folder: Path) -> list[Path]:
    return sorted(folder.glob("[!.]*"))


def _sampled(path: Path, most: int) -> bytes:
    """A hash of a file's size and bytes, or of `most` of them from all over a larger one."""
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for start in range(0, size, BLOCK_BYTES * (size // most + 1)):
            file.seek(start)
            digest.update(file.read(BLOCK_BYTES))
    return digest.digest()
