"""Whether torch can use the GPUs that Ray has counted, which Ray does without asking torch."""

import socket
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import WorkerCrashedError

from cmbforge.platform.runtime.progress import note
from cmbforge.platform.runtime.resources import possible_nodes
from cmbforge.simulations.errors import InputError

if TYPE_CHECKING:
    import torch

QUIET_SECONDS = 30


def gpus_work() -> bool:
    """Try one, on a node that has it: the driver's own may have no GPU, or another torch."""
    if not any(node.gpus for node in possible_nodes()):
        return False
    probe: Any = ray.remote(num_cpus=0, num_gpus=1, max_calls=1)(_fault)
    answer = probe.remote(0)
    if not ray.wait([answer], timeout=QUIET_SECONDS)[0]:
        note("Waiting for a free GPU on the cluster.")
    try:
        fault = ray.get(answer)
    except WorkerCrashedError:
        fault = "torch crashes when it uses a GPU"
    if fault:
        note(f"Training on CPUs, as {fault}.")
    return not fault


def working_gpu(index: int) -> torch.device:
    """Make that GPU this process's own. One node's may be at fault where another's work."""
    import torch

    if fault := _fault(index):
        raise InputError(f"Training stopped, as {fault}: mend that node, or do without it.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _fault(index: int) -> str | None:
    import torch

    from cmbforge.training.devices import device_fault

    if cause := device_fault(torch.device("cuda", index)):
        return f"torch {torch.__version__} cannot use the GPU of {socket.gethostname()} ({cause})"
    return None
