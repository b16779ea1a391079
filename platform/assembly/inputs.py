"""The user's files that an experiment names."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cmbforge.platform.experiment.base import MapFile
from cmbforge.platform.experiment.instrument import MaskSettings
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.simulations.errors import InputError


def options_of(file: MapFile | MaskSettings) -> MapOptions:
    return MapOptions(**file.model_dump(include={"unit", "ordering", "frame", "frequency_ghz"}))


def input_digest(experiment: Experiment) -> str:
    """A hash that changes with any file's contents, or with any folder's sizes and dates."""
    digest = hashlib.sha256()
    for path in _paths(experiment.model_dump(include={"sky", "instrument"}, exclude_none=True)):
        if path.is_dir():
            for item in sorted(path.glob("[!.]*")):
                digest.update(stamp(item))
        elif path.is_file():
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        else:
            raise InputError(f"{path} does not exist: correct that path in the experiment.")
    return digest.hexdigest()


def stamp(path: Path) -> bytes:
    """What stands for one of many large files, as reading them all would take too long."""
    status = path.stat()
    return f"{path.name} {status.st_size} {status.st_mtime_ns}\n".encode()


def _paths(settings: Any) -> Iterator[Path]:
    if isinstance(settings, dict):
        if "path" in settings:
            yield Path(settings["path"])
        settings = [value for key, value in settings.items() if key not in ("options", "priors")]
    if isinstance(settings, list | tuple):
        for item in settings:
            yield from _paths(item)
