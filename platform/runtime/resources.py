"""What a running Ray can supply."""

from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path

import ray
import yaml

LAUNCHER_FILE = "ray_bootstrap_config.yaml"
SIMULATION = "simulation"  # a resource that the CPU nodes of cluster.yaml offer


@dataclass(frozen=True)
class NodeKind:
    """`count` nodes, each with these cores and GPUs."""

    cores: int
    gpus: int
    count: int = 1


def is_private() -> bool:
    """Whether this Ray listens on loopback alone, so that no other machine can join it."""
    return ip_address(ray.util.get_node_ip_address()).is_loopback


def live_nodes() -> list[NodeKind]:
    """The nodes that the cluster has now."""
    resources = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [NodeKind(int(node.get("CPU", 0)), int(node.get("GPU", 0))) for node in resources]


def lost_node_count() -> int:
    """How many nodes have died or been taken away since the cluster began."""
    return sum(not node["Alive"] for node in ray.nodes())


def possible_nodes() -> list[NodeKind]:
    """The most that the cluster's autoscaler may start, or else the nodes that it has."""
    scalable = [
        NodeKind(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)), count)
        for resources, count in _launchable_nodes()
    ]
    return max(live_nodes(), scalable, key=core_count)


def core_count(nodes: list[NodeKind]) -> int:
    """The cores of all these nodes together."""
    return sum(node.cores * node.count for node in nodes)


def task_resources() -> dict[str, float]:
    """What a task asks for beside its core, lest an autoscaler start GPU nodes for it."""
    offered = any(SIMULATION in resources for resources, _ in _launchable_nodes())
    return {SIMULATION: 1} if offered else {}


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
