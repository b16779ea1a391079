"""The power that no harmonic of the weighting explains, which tells the level of the noise."""

import torch
from torch import Tensor, nn

from cmbforge.training.networks.harmonic.weighting import Weighting


class Leftover(nn.Module):
    """One feature for each channel and field: the logarithm of that power over its usual value.

    A map has a third more cells than there are modes up to ℓ = 3 nside − 1, and the rest hold
    noise alone.
    """

    usual: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("usual", torch.ones(channels))

    def adapt(self, power: Tensor) -> None:
        """To `Weighting.unexplained_power` of training maps."""
        self.usual = power.mean(0).clamp(min=1e-30)

    def forward(self, weighting: Weighting, maps: Tensor, weighted: Tensor) -> Tensor:
        """From maps and what `weighting` made of them to `(batch, channel × field)`."""
        return (weighting.unexplained_power(maps, weighted) / self.usual + 1e-6).log()
