"""The HEALPix convolution as the paper writes it: the oracle for tests and the speed baseline."""

import healpy as hp
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbforge.simulations.conventions import cell_count


class GatherConv(nn.Conv1d):
    """Gathers nine values per cell and runs a stride-9 `Conv1d`. Use `HealpixConv` instead."""

    neighbourhoods: Tensor

    def __init__(self, nside: int, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size=9, stride=9)
        cells = np.arange(cell_count(nside))
        from_south_west = hp.get_all_neighbours(nside, cells, nest=True)
        from_north_west = np.roll(from_south_west, -2, axis=0)
        table = np.vstack([cells, from_north_west]).T.ravel()
        table[table < 0] = cells.size
        self.register_buffer("neighbourhoods", torch.from_numpy(table), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        with_zero = functional.pad(maps, (0, 1))
        return super().forward(with_zero[:, :, self.neighbourhoods])


def gather_network(nside: int, channels: int, outputs: int) -> nn.Sequential:
    """The paper's network from plain PyTorch layers, its parameters ordered as `NNHealpix`'s."""
    layers: list[nn.Module] = []
    while nside > 1:
        layers += [GatherConv(nside, channels, 32), nn.ReLU(), nn.AvgPool1d(4)]
        nside, channels = nside // 2, 32
    head = [nn.Linear(12 * channels, 48), nn.ReLU(), nn.Linear(48, outputs)]
    return nn.Sequential(*layers, nn.Dropout(0.2), nn.Flatten(), *head)
