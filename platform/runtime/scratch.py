"""A folder for the files that Ray Train and Ray Tune keep for themselves."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.util.placement_group import PlacementGroup
from upath import UPath

from cmbforge.platform.folders import is_local, peek, write_atomically

SCRATCH = ".cmbforge-ray-train"
RESERVATION = "placement-group.json"


@contextmanager
def scratch_storage(parent: UPath) -> Iterator[dict[str, Any]]:
    """A `RunConfig`'s arguments for an empty folder, as Ray would unpickle what it found there."""
    folder = parent / SCRATCH
    system = None if is_local(folder) else PyFileSystem(FSSpecHandler(folder.fs))
    clear_scratch(parent)
    try:
        yield {"storage_path": folder.path, "storage_filesystem": system}
    finally:
        clear_scratch(parent)


def record_reservation(parent: UPath) -> None:
    """On a worker: say what holds the team's cores.

    If Ray Train's controller is killed, as with a trial that is stopped, only a Ray with a
    dashboard frees them by itself.
    """
    group = ray.get_runtime_context().get_placement_group_id()
    write_atomically(parent / SCRATCH / RESERVATION, f'"{group}"'.encode(), durable=False)


def clear_scratch(parent: UPath) -> None:
    """Remove the folder, and free the cores that it records."""
    folder = parent / SCRATCH
    if folder.is_symlink():
        folder.unlink()
    elif folder.exists():
        if (group := peek(folder / RESERVATION)) in list(ray.util.placement_group_table()):
            ray.util.remove_placement_group(PlacementGroup(ray.PlacementGroupID.from_hex(group)))
        folder.fs.rm(folder.path, recursive=True)
