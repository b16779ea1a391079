"""A branch on the pixels, for what neither the spectra nor the bispectra show.

The maps pass through the fixed stage, flattened, after the sums over the sky.
"""

import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.training.layers.rescale import Rescale
from cmbforge.training.networks.resnet import Trunk


class ScaledMaps(Rescale):
    """The fixed part: maps of unit variance, `(batch, channel × cell)`."""

    def adapt(self, maps: Tensor) -> None:
        """Measure each channel's root mean square."""
        self.scale = maps.square().mean((0, 2)).sqrt().clamp(min=1e-30)[:, None]

    def forward(self, maps: Tensor) -> Tensor:
        """From `(batch, channel, cell)`."""
        return super().forward(maps).flatten(1)


class PixelBranch(nn.Module):
    """The learned part: from `ScaledMaps` to pooled features."""

    def __init__(self, nside: int, channels: int, mask: Array | None, width: int) -> None:
        super().__init__()
        self.shape = (channels, cell_count(nside))
        self.trunk = Trunk(nside, channels, mask, width)
        self.inputs, self.features = channels * cell_count(nside), self.trunk.features

    def forward(self, maps: Tensor) -> Tensor:
        """From `(batch, channel × cell)` to `(batch, feature)`."""
        features: Tensor = self.trunk(torch.unflatten(maps, 1, self.shape))
        return features

    def after(self, filters: nn.Module) -> nn.Module:
        """A module that gives the sums to `filters`, and the maps behind them to this branch."""
        return _SideBySide(filters, self, self.inputs)


class _SideBySide(nn.Module):
    """Joins two modules' outputs. The second takes the last `cut` of the input."""

    def __init__(self, first: nn.Module, second: nn.Module, cut: int) -> None:
        super().__init__()
        self.first, self.second, self.cut = first, second, cut

    def forward(self, values: Tensor) -> Tensor:
        parts = values.tensor_split([-self.cut], dim=1)
        return torch.cat([self.first(parts[0]), self.second(parts[1])], dim=1)
