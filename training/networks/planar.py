"""The 2D network of Nagarajappa & Ma (2024), sections 3.3 and 3.5."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.conventions import Array
from cmbforge.training.layers.faces import face_cells
from cmbforge.training.layers.initialisation import initialise_as_keras

FACE_GRID = ((2, 6, 9), (3, 7, 10), (0, 4, 11), (1, 5, 8))
COPIES = 3


def image_cells(nside: int) -> Array:
    """The NESTED cell at each pixel of the `(4 nside, 3 nside)` image. Every cell appears once."""
    turned = face_cells(nside)[:, ::-1, ::-1]
    return np.block([[turned[face] for face in row] for row in FACE_GRID])


class Planar(nn.Module):
    def __init__(self, *, nside: int, channels: int, outputs: int) -> None:
        super().__init__()
        if nside < 4:
            raise InputError(f"nside {nside} is too coarse for the planar network: use 4 or more.")
        self.register_buffer("cells", torch.from_numpy(image_cells(nside)), persistent=False)
        blocks = max(2, nside.bit_length() - 2)
        widths = [COPIES * channels, *[32] * (blocks - 1), 112]
        self.convolutions = nn.ModuleList(
            nn.Conv2d(a, b, 3, padding=1) for a, b in zip(widths, widths[1:])
        )
        self.head = nn.Sequential(
            nn.Flatten(),
            nn.Linear(112 * 12 * (nside >> blocks) ** 2, 256),
            nn.ReLU(),
            nn.Linear(256, 128),
            nn.ReLU(),
            nn.Linear(128, 64),
            nn.ReLU(),
            nn.Linear(64, outputs),
        )
        initialise_as_keras(self)

    def forward(self, maps: Tensor) -> Tensor:
        images = functional.layer_norm(maps, maps.shape[-1:])[:, :, self.cells]
        images = images.repeat(1, COPIES, 1, 1).contiguous(memory_format=torch.channels_last)
        for convolution in self.convolutions:
            images = functional.max_pool2d(convolution(images), 2).relu()
        return self.head(images)
