"""A training function on Ray Train's workers."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING, Any

import ray
from upath import UPath

from cmbforge.platform.folders import Location, as_path, is_local, remove_partial_files
from cmbforge.platform.runtime.gpus import gpus_work
from cmbforge.platform.runtime.progress import note
from cmbforge.platform.runtime.resources import (
    NodeKind,
    live_nodes,
    lost_node_count,
    possible_nodes,
    require_workers,
)
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.tasks import Parcel, require_shared
from cmbforge.simulations.errors import InputError

if TYPE_CHECKING:
    import torch


ATTEMPTS = 4
POLL_SECONDS = 1.0
QUIET_SECONDS = 10
SCRATCH = ".cmbforge-ray-train"


@dataclass(frozen=True)
class Team:
    workers: int
    cores: int
    """Of each worker."""
    use_gpu: bool

    @property
    def resources(self) -> dict[str, float]:
        """What each worker asks of Ray."""
        return {"CPU": self.cores} | ({"GPU": 1} if self.use_gpu else {})


def run_on_train_workers[Config](
    function: Callable[[Config, torch.device], object],
    config: Config,
    *,
    workers: int | None,
    storage: Location,
    poll: Callable[[], None],
    team: Team | None = None,
) -> None:
    """Call `function(config, device)` on each of Ray Train's workers, and wait for them all.

    Several workers find torch's default process group ready. If one dies, all start again, so
    `function` should resume from checkpoints of its own; an exception in it ends the run.
    `storage` is a folder of ours that all nodes see, and is left as it was. `poll` is called
    every second from another thread, and once at the end.
    """
    folder = as_path(storage)
    with ray_session(workers=workers) as session:
        from cmbforge.platform.runtime.trainer import WorkerLostError, fit

        use_gpus = team.use_gpu if team else gpus_work()
        parcel = Parcel.of((function, config), session)
        losses: list[WorkerLostError] = []
        lost_before = lost_node_count()
        while True:
            present = _await_team(workers, use_gpus, team)
            pre_empted = lost_node_count() - lost_before  # which is no fault of the workers
            if len(losses) - pre_empted >= ATTEMPTS:
                break
            require_shared(folder)
            try:
                with _polling(poll), scratch_folder(folder / SCRATCH) as scratch:
                    fit(parcel, present, scratch)
            except WorkerLostError as loss:
                losses.append(loss)
                words = f" ({loss.link_error})" if loss.link_error else ""
                note(f"A training worker was lost{words}: going back to the last checkpoint.")
            else:
                remove_partial_files(folder)
                return poll()
    if all(loss.link_error for loss in losses[-ATTEMPTS:]):
        raise InputError(
            f"Training workers lost touch {ATTEMPTS} times ({losses[-1].link_error}): "
            "mend the links between their GPUs or nodes, or run again with --workers 1."
        )
    raise InputError(
        f"Training workers died {ATTEMPTS} times, most likely for lack of memory: run again with "
        "fewer --workers or a smaller training.batch_size."
    )


def plan_team(
    workers: int | None, live: list[NodeKind], possible: list[NodeKind], use_gpus: bool = True
) -> Team:
    """One worker for each GPU if there are any, and otherwise workers that share the cores."""
    with_gpus = [node for node in possible if node.gpus and use_gpus]
    if with_gpus:
        limit = sum(node.gpus * node.count for node in with_gpus)
        wanted = workers or sum(node.gpus for node in live) or with_gpus[0].gpus
        if wanted > limit:
            note(f"Training has one worker for each GPU: {limit}, not {wanted}.")
        return Team(min(wanted, limit), min(node.cores // node.gpus for node in with_gpus), True)
    workers = workers or 1
    nodes = live if sum(node.cores for node in live) >= workers else possible
    cores = max(node.cores for node in nodes)
    while cores > 1 and sum(node.cores // cores * node.count for node in nodes) < workers:
        cores -= 1
    return Team(workers, cores, False)


def plan_trials(each: int, workers: int | None) -> tuple[Team, int]:
    """The team of a trial that wants `each` workers, and how many trials run at a time.

    Each worker has a GPU if there are any. Otherwise they share the cores, by default one each.
    """
    with ray_session():
        use_gpus, live, possible = gpus_work(), live_nodes(), possible_nodes()
    gpus = sum(node.gpus * node.count for node in possible) * use_gpus
    if workers is None and not gpus:
        workers = max(sum(node.cores for node in live), 1)
    everyone = plan_team(workers, live, possible, use_gpus)
    if each > everyone.workers:
        note(f"There is room for {everyone.workers} of the {each} workers that a trial asks for.")
    each = min(each, everyone.workers)
    return replace(everyone, workers=each), everyone.workers // each


def storage_of(scratch: UPath) -> dict[str, Any]:
    """The arguments that make a `RunConfig` keep its files there."""
    from pyarrow.fs import FSSpecHandler, PyFileSystem

    system = None if is_local(scratch) else PyFileSystem(FSSpecHandler(scratch.fs))
    return {"storage_path": scratch.path, "storage_filesystem": system}


def _await_team(workers: int | None, use_gpus: bool, fixed: Team | None) -> Team:
    """A team that there is room for now. Unless fixed, it is planned anew as nodes come and go."""
    while True:
        live, possible = live_nodes(), possible_nodes()
        require_workers(workers, possible, "the Ray cluster")
        team = fixed or plan_team(workers, live, possible, use_gpus)
        # An autoscaler takes this for the demand that it is to meet.
        room = ray.util.placement_group([team.resources] * team.workers)
        try:
            for seconds in count(1):
                if room.wait(1):
                    return team
                if live_nodes() != live:
                    break
                if seconds == QUIET_SECONDS:
                    kind = "GPU" if team.use_gpu else f"{team.cores}-core"
                    note(f"Waiting for room on the cluster for {team.workers} {kind} worker(s).")
        finally:
            ray.util.remove_placement_group(room)


@contextmanager
def _polling(poll: Callable[[], None]) -> Iterator[None]:
    finished = threading.Event()

    def keep_polling() -> None:
        while not finished.wait(POLL_SECONDS):
            poll()

    thread = threading.Thread(target=keep_polling, daemon=True)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


@contextmanager
def scratch_folder(folder: UPath) -> Iterator[UPath]:
    """An empty folder for Ray Train or Tune, which would unpickle what it found there."""

    def clear() -> None:
        if folder.is_symlink():
            folder.unlink()
        elif folder.exists():
            folder.fs.rm(folder.path, recursive=True)

    clear()
    try:
        yield folder
    finally:
        clear()
