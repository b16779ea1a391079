"""Ray tasks, a bounded number at a time."""

import pickle
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import ray
from ray import cloudpickle
from ray.exceptions import NodeDiedError, OutOfMemoryError, RayTaskError, WorkerCrashedError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from upath import UPath

from cmbforge.platform.folders import write_atomically
from cmbforge.platform.folders.whole_files import PARTIAL
from cmbforge.platform.runtime.progress import note
from cmbforge.platform.runtime.resources import live_nodes, task_resources
from cmbforge.platform.runtime.session import Session, ray_session
from cmbforge.simulations.errors import InputError

RETRIES = 5
GRACE_SECONDS = 2
CANCEL_SECONDS = 5

_opened: dict[str, Any] = {}  # a worker's latest parcel


@dataclass(frozen=True)
class Parcel:
    """An object for workers, unpickled once in each, after the user's modules can be found."""

    id: str
    pickled: bytes
    module_folders: tuple[str, ...]

    @classmethod
    def of(cls, content: Any, session: Session) -> Self:
        """Pickle `content`, with the folders of the session's modules."""
        folders = tuple(str(path.parent) for path in session.py_modules)
        return cls(uuid.uuid4().hex, cloudpickle.dumps(content), folders)

    def open(self) -> Any:
        """The content: the same object each time, until another parcel is opened."""
        if self.id not in _opened:
            folders = [folder for folder in self.module_folders if Path(folder).is_dir()]
            sys.path += [folder for folder in folders if folder not in sys.path]
            _opened.clear()
            _opened[self.id] = cloudpickle.loads(self.pickled)
        return _opened[self.id]


def map_on_ray[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, workers: int | None = None
) -> Iterator[Result]:
    """`map` on Ray, with one core for each call and `workers` calls at most at a time.

    Each worker gets one copy of `function`, which may keep what it has built. A call is made
    again if its worker or node dies, or after an OSError.
    """
    with ray_session(workers=workers) as session:
        settings: dict[str, Any] = {"max_retries": RETRIES, "retry_exceptions": [OSError]}
        task: Any = ray.remote(num_cpus=1, resources=task_resources(), **settings)(_call)
        parcel = ray.put(Parcel.of(function, session))
        numbered = enumerate(items)
        running: dict[Any, int] = {}
        results: dict[int, Result] = {}
        next_number, had_cores = 0, True
        try:
            while True:
                room = max(0, (workers or _default_in_flight()) - len(running))
                for number, item in islice(numbered, room):
                    running[task.remote(parcel, item)] = number
                if not running:
                    return
                finished = ray.wait(list(running), timeout=1)[0]
                for done in finished:
                    results[running.pop(done)] = _result(done)
                has_cores = bool(finished) or any(node.cores for node in live_nodes())
                if had_cores and not has_cores:
                    note("Waiting for the cluster to get a node with CPUs.")
                had_cores = has_cores
                while next_number in results:
                    yield results.pop(next_number)
                    next_number += 1
        finally:
            _cancel(list(running))


def can_send(content: Any, most_bytes: float) -> bool:
    """Whether it pickles, and into no more than that. Its arrays are counted and not copied."""
    arrays: list[pickle.PickleBuffer] = []
    try:
        rest = cloudpickle.dumps(content, protocol=5, buffer_callback=arrays.append)
    except pickle.PicklingError, TypeError, ValueError, RuntimeError:
        return False
    return len(rest) + sum(memoryview(array).nbytes for array in arrays) <= most_bytes


def require_shared(folder: UPath) -> None:
    """Refuse a folder that some node of the cluster does not see."""
    with ray_session():
        here = ray.get_runtime_context().get_node_id()
        nodes = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
        if not nodes:
            return
        probe = folder / f".{uuid.uuid4().hex}{PARTIAL}"
        write_atomically(probe, b"probe")
        try:
            look = ray.remote(num_cpus=0)(_exists)
            answers = [
                look.options(
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True)
                ).remote(probe)
                for node in nodes
            ]
            for node, answer in zip(nodes, answers, strict=True):
                if not _result(answer):
                    raise InputError(
                        f"The node {node['NodeManagerAddress']} does not see {folder}: use a "
                        "file system that all nodes share, or s3:// or gs://."
                    )
        finally:
            probe.unlink(missing_ok=True)


def _call(parcel: Parcel, item: Any) -> Any:
    return parcel.open()(item)


def _exists(path: UPath) -> bool:
    return path.exists()


def _default_in_flight() -> int:
    """More than there are cores, so that none waits and an autoscaler sees demand."""
    return max(2, 2 * int(ray.cluster_resources().get("CPU", 0)))


def _result(reference: Any) -> Any:
    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise InputError(str(error.cause)) from None
        raise
    except WorkerCrashedError, OutOfMemoryError:
        raise InputError(
            "A worker kept dying, most likely for lack of memory: run again with fewer --workers."
        ) from None
    except NodeDiedError:
        raise InputError(
            "Nodes kept dying under one task: run the command again, which continues where it "
            "stopped."
        ) from None


def _cancel(references: list[Any]) -> None:
    """Nothing may go on writing once the caller has let go of its folder.

    Ray aborts the driver if a task is cancelled just as it ends. So short tasks are left to end,
    and the newest go first, before they can take the place of an older one.
    """
    if references and ray.is_initialized():
        _, slow = ray.wait(references, num_returns=len(references), timeout=GRACE_SECONDS)
        for reference in reversed(slow):
            ray.cancel(reference, force=True)
        ray.wait(references, num_returns=len(references), timeout=CANCEL_SECONDS)
