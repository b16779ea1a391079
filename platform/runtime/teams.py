"""How many workers train together, and what each of them has."""

from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING

import ray
from threadpoolctl import threadpool_limits

from cmbforge.platform.runtime.cores import require_workers
from cmbforge.platform.runtime.gpus import gpus_work, working_gpu
from cmbforge.platform.runtime.progress import note
from cmbforge.platform.runtime.resources import NodeKind, core_count, live_nodes, possible_nodes
from cmbforge.platform.runtime.session import ray_session

if TYPE_CHECKING:
    import torch

QUIET_SECONDS = 10


@dataclass(frozen=True)
class Team:
    """The workers of one training. Each has a GPU if `use_gpu`."""

    workers: int
    cores: int
    """Of each worker."""
    use_gpu: bool

    @property
    def resources(self) -> dict[str, float]:
        """What each worker asks of Ray."""
        return {"CPU": self.cores} | ({"GPU": 1} if self.use_gpu else {})

    def take_place(self, gpu: int = 0) -> torch.device:
        """On a worker: keep to its cores, and give the device on which it is to train."""
        import torch

        threadpool_limits(max(1, self.cores))
        torch.set_num_threads(max(1, self.cores))
        return working_gpu(gpu) if self.use_gpu else torch.device("cpu")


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


def await_team(workers: int | None, use_gpus: bool, fixed: Team | None) -> Team:
    """A team that there is room for now. Unless fixed, it is planned anew as nodes come and go."""
    while True:
        live, possible = live_nodes(), possible_nodes()
        require_workers(workers, core_count(possible))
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
