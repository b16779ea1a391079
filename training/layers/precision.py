"""The parts of a network that stay in single precision when the rest is in half."""

import torch
from torch import Tensor, nn


class FullPrecision(nn.Sequential):
    """For a network's last layers: bfloat16's three digits are too few for a parameter."""

    def forward(self, features: Tensor) -> Tensor:
        """Apply the layers with autocast off."""
        with torch.autocast(features.device.type, enabled=False):
            outputs: Tensor = super().forward(at_least_single(features))  # type: ignore[no-untyped-call]
        return outputs


def at_least_single(values: Tensor) -> Tensor:
    """Half precision as float32. float32 and float64 stay as they are."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
