"""What this machine and a cluster can supply."""

from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import ray
import yaml
from ray._private.utils import get_num_cpus

from cmbforge.platform.runtime.cores import allowed_cores
from cmbforge.simulations.errors import InputError

LAUNCHER_FILE = "ray_bootstrap_config.yaml"
SIMULATION = "simulation"  # a resource that the CPU nodes of cluster.yaml offer


@dataclass(frozen=True)
class NodeKind:
    cores: int
    gpus: int
    count: int = 1


def local_cores() -> int:
    """The cores that this process may use, under both its affinity and its cgroup's quota."""
    return max(1, min(allowed_cores(), int(get_num_cpus(override_docker_cpu_warning=True))))


def is_private() -> bool:
    """Whether this Ray listens on loopback alone, so that no other machine can join it."""
    return ip_address(ray.util.get_node_ip_address()).is_loopback


def live_nodes() -> list[NodeKind]:
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [NodeKind(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in resources]


def lost_node_count() -> int:
    return sum(not node["Alive"] for node in ray.nodes())


def possible_nodes() -> list[NodeKind]:
    """The most that the cluster's autoscaler may start, or else the nodes that it has."""
    scalable = [
        NodeKind(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), count)
        for resources, count in _launchable_nodes()
    ]
    return max(live_nodes(), scalable, key=_core_count)


def task_resources() -> dict[str, float]:
    """What a task asks for beside its core, lest an autoscaler start GPU nodes for it."""
    offered = any(SIMULATION in resources for resources, _ in _launchable_nodes())
    return {SIMULATION: 1} if offered else {}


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


def _launchable_nodes() -> list[tuple[dict[str, float], int]]:
    """The resources and greatest number of each node type, from the file that `ray up` leaves.

    Ray has no call that gives these.
    """
    file = Path.home() / LAUNCHER_FILE
    if not file.exists() or is_private():
        return []
    settings = yaml.safe_load(file.read_text()) or {}
    nodes = []
    for name, kind in settings.get("available_node_types", {}).items():
        count = min(kind["max_workers"], settings["max_workers"])
        if count := count + (name == settings["head_node_type"]):
            nodes.append((kind.get("resources", {}), count))
    return nodes


def _core_count(nodes: list[NodeKind]) -> int:
    return sum(node.cores * node.count for node in nodes)
