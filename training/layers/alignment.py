"""Turning each map to a pose of its own, for maps of one bright object at any place and angle."""

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.sphere import lazy_healpy as hp
from cmbforge.simulations.sphere.masks import directions

TABLE_ROWS = 16  # for each unit of nside: four for each ring


class Align(nn.Module):
    """Brings a scalar map's centre of brightness to (1, 0, 0), with its long axis upright.

    Nothing is learned. Of the two ways up, it takes the one with the longer tail at the top. The
    pose is unsteady for round or symmetric objects, so a network must still learn some rotations.
    """

    directions: Tensor
    cell_at: Tensor

    def __init__(self, nside: int) -> None:
        super().__init__()
        self.rows = TABLE_ROWS * nside
        theta, phi = (np.indices((self.rows, 2 * self.rows)) + 0.5) * np.pi / self.rows
        cells = hp.ang2pix(nside, theta, phi + np.pi, nest=True).ravel()
        self.register_buffer("cell_at", torch.from_numpy(cells), persistent=False)
        self.register_buffer("directions", torch.from_numpy(directions(nside)).float(), False)

    def forward(self, maps: Tensor) -> Tensor:
        """NESTED `(batch, channel, cell)`, turned by taking the nearest cell for each."""
        with torch.no_grad(), torch.autocast(maps.device.type, enabled=False):
            x, y, z = (self._pose(maps.sum(1).clamp(min=0)) @ self.directions).unbind(1)
            steps = self.rows / torch.pi
            row = (z.clamp(-1, 1).acos() * steps).long().clamp(0, self.rows - 1)
            column = ((y.atan2(x) + torch.pi) * steps).long().clamp(0, 2 * self.rows - 1)
            sources = self.cell_at.take(row * 2 * self.rows + column)
        return maps.gather(2, sources[:, None].expand_as(maps))

    def _pose(self, brightness: Tensor) -> Tensor:
        """`(batch, 3, 3)`, whose columns are the centre, the short axis and the long axis."""
        centre = nn.functional.normalize(brightness @ self.directions.T + 1e-20)
        across = torch.eye(3, device=centre.device) - centre[:, :, None] * centre[:, None]
        moments = brightness @ (self.directions[:, None] * self.directions).flatten(0, 1).T
        long = torch.linalg.eigh(across @ moments.unflatten(1, (3, 3)) @ across).eigenvectors[
            ..., -1
        ]
        skew = (brightness * (long @ self.directions) ** 3).sum(1, keepdim=True)
        long = torch.where(skew < 0, -long, long)
        return torch.stack([centre, torch.linalg.cross(long, centre), long], dim=2)
