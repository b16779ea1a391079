"""What this machine and a cluster can supply."""

import os
from dataclasses import dataclass

import ray
from ray._private.state import state
from ray._private.utils import get_num_cpus

from cmbforge.simulations.errors import InputError

UNLIMITED = 10**6


@dataclass(frozen=True)
class NodeKind:
    cores: int
    gpus: int
    count: int = 1


def local_cores() -> int:
    """The cores that this process may use, under both its affinity and its cgroup's quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else UNLIMITED
    return max(1, min(allowed, int(get_num_cpus(override_docker_cpu_warning=True))))


def live_nodes() -> list[NodeKind]:
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [NodeKind(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in resources]


def possible_nodes() -> list[NodeKind]:
    """The most that the cluster's autoscaler may start, or else the nodes that it has."""
    config = state.get_cluster_config()
    scalable = [
        NodeKind(
            int(group.resources.get("CPU", 0)),
            int(group.resources.get("GPU", 0)),
            UNLIMITED if group.max_count < 0 else group.max_count,
        )
        for group in (config.node_group_configs if config else ())
        if group.max_count
    ]
    return max(live_nodes(), scalable, key=_core_count)


def require_workers(workers: int | None, nodes: list[NodeKind], where: str) -> None:
    cores = _core_count(nodes)
    if workers is not None and workers < 1:
        raise InputError(f"--workers is {workers}: give 1 or more.")
    if cores == 0:
        raise InputError("The Ray cluster has no CPUs for tasks: add a worker node.")
    if workers is not None and workers > cores:
        raise InputError(
            f"{workers} workers were asked for, and {where} can supply {cores}: "
            f"use --workers {cores} or fewer."
        )


def _core_count(nodes: list[NodeKind]) -> int:
    return sum(node.cores * node.count for node in nodes)
