"""The sphere as twelve square images, so that ordinary 2D layers can act on it.

maps    `(batch, channel, cell)`, NESTED.
faces   `(batch * 12, channel, y, x)`, channels-last in memory. x grows to the north-east and y to
        the north-west. Pointwise layers, batch norm and 2×2 pooling apply as they are; a 3×3
        convolution needs the halo first. A deep network converts once and stays in this layout.
"""

import healpy as hp
import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.rings import check_nside

# The (x, y) step to each neighbour, in healpy's order: SW, W, NW, N, NE, E, SE, S.
NEIGHBOUR_STEPS = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))


def face_cells(nside: int) -> Array:
    """The NESTED cell at each `(face, y, x)`."""
    check_nside(nside)
    face, y, x = np.indices((12, nside, nside))
    return np.asarray(hp.xyf2pix(nside, x, y, face, nest=True))


def padded_cells(nside: int) -> Array:
    """`face_cells` with a one-pixel halo, `(12, nside + 2, nside + 2)`; -1 at missing corners."""
    cells = face_cells(nside)
    padded = np.empty((12, nside + 2, nside + 2), dtype=np.int64)
    neighbours = hp.get_all_neighbours(nside, cells.ravel(), nest=True).reshape(8, *cells.shape)
    for (x, y), neighbour in zip(NEIGHBOUR_STEPS, neighbours, strict=True):
        padded[:, 1 + y : 1 + y + nside, 1 + x : 1 + x + nside] = neighbour
    padded[:, 1:-1, 1:-1] = cells
    return padded


class FaceLayout(nn.Module):
    """Moves maps of one nside into and out of the face layout, and gives faces their halo."""

    cells: Tensor
    places: Tensor
    sources: Tensor
    missing: Tensor

    def __init__(self, nside: int) -> None:
        super().__init__()
        self.nside = nside
        cells = face_cells(nside).ravel()
        places = np.argsort(cells)
        padded = padded_cells(nside).ravel()
        tables = {
            "cells": cells,
            "places": places,
            "sources": places[padded],
            "missing": np.flatnonzero(padded < 0),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)

    def to_faces(self, maps: Tensor) -> Tensor:
        return _as_images(maps.transpose(1, 2).index_select(1, self.cells), self.nside)

    def to_maps(self, faces: Tensor) -> Tensor:
        return _as_rows(faces).index_select(1, self.places).transpose(1, 2)

    def pad(self, faces: Tensor) -> Tensor:
        """Add a one-pixel halo from the adjoining faces, zero at the 24 missing corners."""
        rows = _as_rows(faces).index_select(1, self.sources).index_fill_(1, self.missing, 0)
        return _as_images(rows, self.nside + 2)


def _as_rows(faces: Tensor) -> Tensor:
    """View faces as `(batch, place, channel)`, a place being one (face, y, x)."""
    _, channels, height, width = faces.shape
    return faces.permute(0, 2, 3, 1).reshape(-1, 12 * height * width, channels)


def _as_images(rows: Tensor, side: int) -> Tensor:
    return rows.reshape(-1, side, side, rows.shape[-1]).permute(0, 3, 1, 2)
