"""The cores that this process may use."""

import os
from contextlib import suppress
from pathlib import Path

from cmbforge.simulations.errors import InputError

CGROUP = Path("/sys/fs/cgroup")
QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # v2, and v1


def local_cores() -> int:
    """Their number, under both the process's affinity and its container's quota."""
    cores = os.process_cpu_count() or 1
    for names in QUOTA_FILES:
        with suppress(OSError, ValueError):  # no quota reads "max", or else -1
            quota, period = map(int, " ".join((CGROUP / n).read_text() for n in names).split())
            cores = min(cores, max(1, quota // period)) if quota > 0 else cores
    return cores


def require_workers(workers: int | None, cores: int, where: str = "the Ray cluster") -> None:
    """Refuse a number of workers that so many cores can never supply."""
    if workers is not None and workers < 1:
        raise InputError(f"--workers is {workers}: give 1 or more.")
    if cores == 0:
        raise InputError("The Ray cluster has no CPUs for tasks: add a worker node.")
    if workers is not None and workers > cores:
        raise InputError(
            f"{workers} workers were asked for, and {where} can supply {cores}: "
            f"use --workers {cores} or fewer."
        )
