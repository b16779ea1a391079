"""Letting a convolution allow for the changing shape of HEALPix's cells."""

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.sphere import lazy_healpy as hp
from cmbforge.training.layers.convolution import HealpixConv
from cmbforge.training.layers.faces import FaceLayout, padded_cells
from cmbforge.training.layers.patch import Patch

HIDDEN = 16


class ShapedConv(nn.Module):
    """`HealpixConv` on faces, times a gain for each channel that is learned from a cell's shape.

    One kernel on the grid is a different filter on the sky at each latitude, and toward the poles
    it is sheared against the meridians that define Q and U. With the gains, a stack of these
    layers can learn filters that are alike everywhere.
    """

    shapes: Tensor

    def __init__(self, nside: int, inputs: int, outputs: int, patch: Patch) -> None:
        super().__init__()
        self.convolution = HealpixConv(nside, inputs, outputs, patch)
        shapes = torch.as_tensor(cell_shapes(nside, patch), dtype=torch.float32)
        self.register_buffer("shapes", shapes, persistent=False)
        self.gain = nn.Sequential(
            nn.Linear(shapes.shape[1], HIDDEN), nn.SiLU(), nn.Linear(HIDDEN, outputs)
        )

    @property
    def layout(self) -> FaceLayout:
        """The layout of the faces that it takes and gives."""
        return self.convolution.layout

    def forward(self, faces: Tensor) -> Tensor:
        """`(batch * tile, in, y, x)` to `(batch * tile, out, y, x)`."""
        rows = self.layout.rows(self.convolution.on_faces(faces))
        return self.layout.faces(rows * (1 + self.gain(self.shapes)))


def cell_shapes(nside: int, patch: Patch) -> Array:
    """`(place, 6)`: the east and north parts of the grid's two steps, z and z², standardised."""
    points = np.stack(hp.pix2vec(nside, padded_cells(nside, patch).clip(0), nest=True), axis=-1)
    centres = points[:, 1:-1, 1:-1]
    east = np.cross([0, 0, 1], centres)
    east /= np.linalg.norm(east, axis=-1, keepdims=True)
    north = np.cross(centres, east)
    steps = points[:, 1:-1, 2:] - points[:, 1:-1, :-2], points[:, 2:, 1:-1] - points[:, :-2, 1:-1]
    parts = [nside * np.sum(step * axis, axis=-1) for step in steps for axis in (east, north)]
    shapes = np.reshape([*parts, centres[..., 2], centres[..., 2] ** 2], (6, -1)).T
    standard: Array = (shapes - shapes.mean(axis=0)) / (shapes.std(axis=0) + 1e-6)
    return standard
