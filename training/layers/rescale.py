"""Bringing maps to about unit variance."""

import torch
from torch import Tensor, nn


class Rescale(nn.Module):
    """Divides each channel by a `scale` that is set before training."""

    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(channels, 1))

    def forward(self, maps: Tensor) -> Tensor:
        """`(batch, channel, cell)`, in units of `scale`."""
        return maps / self.scale
