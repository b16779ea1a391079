"""The 2D network of Nagarajappa & Ma (2024), sections 3.3 and 3.5."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.training.layers.faces import face_cells
from cmbforge.training.layers.initialisation import initialise_as_keras
from cmbforge.training.layers.precision import FullPrecision
from cmbforge.training.layers.shapes import check_maps

FACE_GRID = ((2, 6, 9), (3, 7, 10), (0, 4, 11), (1, 5, 8))
COPIES = 3
FILTERS = 32
LAST_FILTERS = 112
DENSE_WIDTHS = (256, 128, 64)
# A CPU takes so many cells of a batch at a time, which keeps the largest arrays small.
CELLS_AT_ONCE = 2 * cell_count(64)


def image_cells(nside: int) -> Array:
    """The NESTED cell at each pixel of the `(4 nside, 3 nside)` image. Every cell appears once."""
    turned = face_cells(nside)[:, ::-1, ::-1]
    return np.block([[turned[face] for face in row] for row in FACE_GRID])


class Planar(nn.Module):
    """An ordinary CNN on the twelve faces laid side by side.

    Maps NESTED `(batch, channels, cells)` to `(batch, outputs)`. Each channel of each map is
    z-scaled, so the network cannot see a map's mean or amplitude, and stacked three times. Blocks
    of 3×3 convolution, ReLU and max pooling bring the image down to 8×6 (4×3 at nside 4).

    The paper gives the first block's 32 filters, the dense layers and a total of 1,479,721 weights
    at nside 64, but not the later blocks. Ours keep 32 filters and end with 112, for 1,478,737.
    """

    suits_half_precision = True
    cells: Tensor

    def __init__(self, *, nside: int, channels: int, outputs: int) -> None:
        super().__init__()
        if nside < 4:
            raise InputError(f"nside {nside} is too coarse for the planar network: use 4 or more.")
        self.nside, self.channels = nside, channels
        self.register_buffer("cells", torch.from_numpy(image_cells(nside)), persistent=False)
        blocks = max(2, nside.bit_length() - 2)
        self.first = nn.Conv2d(COPIES * channels, FILTERS, 3, padding=1)
        widths = [FILTERS] * (blocks - 1) + [LAST_FILTERS]
        self.later = nn.ModuleList(nn.Conv2d(*pair, 3, padding=1) for pair in pairwise(widths))
        self.head = FullPrecision(nn.Flatten())
        for pair in pairwise([LAST_FILTERS * cell_count(nside >> blocks), *DENSE_WIDTHS]):
            self.head.extend([nn.Linear(*pair), nn.ReLU()])
        self.head.append(nn.Linear(DENSE_WIDTHS[-1], outputs))
        initialise_as_keras(self)

    def forward(self, maps: Tensor) -> Tensor:
        """From `(batch, channels, cells)` to `(batch, outputs)`."""
        check_maps(maps, self.nside, self.channels)
        images = _z_scale(maps)[:, :, self.cells]
        at_once = CELLS_AT_ONCE // maps.shape[-1] if maps.is_cpu else len(maps)
        parts = torch.split(images, max(1, at_once))
        outputs: Tensor = self.head(torch.cat([self._features(part) for part in parts]))
        return outputs

    def _features(self, images: Tensor) -> Tensor:
        # Convolving identical copies is convolving one with the sum of their kernels.
        kernel = self.first.weight.reshape(FILTERS, COPIES, self.channels, 3, 3).sum(1)
        kernel = kernel.to(memory_format=torch.channels_last)
        images = _pool_and_rectify(functional.conv2d(images, kernel, self.first.bias, padding=1))
        for convolution in self.later:
            images = _pool_and_rectify(convolution(images))
        return images


def _z_scale(maps: Tensor) -> Tensor:
    """The paper's Eq. 14. A constant map becomes zero."""
    deviation, mean = torch.std_mean(maps, dim=-1, correction=0, keepdim=True)
    return (maps - mean) / torch.where(deviation > 0, deviation, 1)


def _pool_and_rectify(images: Tensor) -> Tensor:
    """ReLU commutes with the maximum, and after it has a quarter of the values to visit."""
    return functional.max_pool2d(images, 2).relu_()


PART = Planar
