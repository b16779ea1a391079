"""Finding a GPU that works, and sending it arrays without waiting for it."""

import numpy as np
import torch
from torch import Tensor

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError


def device_fault(device: torch.device | str) -> str | None:
    """Why torch cannot compute there, if it cannot.

    A GPU that torch has no kernels for is "available", and fails at the first sum.
    """
    try:
        torch.ones(1, device=device).sum().item()
    except (AssertionError, ImportError, RuntimeError) as error:  # which one depends on the build
        return str(error).strip().partition("\n")[0].rstrip(".")
    return None


def preferred_device() -> torch.device:
    """A GPU if torch has one that works, or else the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() and not device_fault("cuda") else "cpu")


def working_device(device: torch.device | str) -> torch.device:
    """That device, with its index. "auto" is the preferred one.

    Raises:
        InputError: If torch cannot use a device that is named.
    """
    if device == "auto":
        device = preferred_device()
    elif fault := device_fault(device):
        raise InputError(f"torch cannot use '{device}' ({fault:.80}): give device='cpu'.")
    return torch.empty(0, device=device).device


def send(values: Array, device: torch.device) -> Tensor:
    """The array on that device. To a GPU it goes through pinned memory, so nothing waits."""
    tensor = torch.as_tensor(np.ascontiguousarray(values))
    if device.type != "cuda":
        return tensor.to(device)
    with torch.cuda.device(device):  # a new thread would otherwise take hold of the first GPU
        return tensor.pin_memory().to(device, non_blocking=True)
