"""The sphere as square images, so that ordinary 2D layers can act on it.

maps    `(batch, channel, cell)`, NESTED.
faces   `(batch * tile, channel, y, x)`, channels-last in memory. The tiles are HEALPix's twelve
        faces, or those of a `Patch`. x grows to the north-east and y to the north-west. Pointwise
        layers and 2×2 pooling apply as they are; a 3×3 convolution needs the halo first. A deep
        network converts once and stays in this layout.
"""

from typing import Any, cast

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.sphere import lazy_healpy as hp
from cmbforge.simulations.sphere.rings import check_nside
from cmbforge.training.layers.patch import WHOLE_SKY, Patch

# The (x, y) step to each neighbour, in healpy's order: SW, W, NW, N, NE, E, SE, S.
NEIGHBOUR_STEPS = ((-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1))


def face_cells(nside: int) -> Array:
    """The NESTED cell at each `(face, y, x)`."""
    check_nside(nside)
    face, y, x = np.indices((12, nside, nside))
    return np.asarray(hp.xyf2pix(nside, x, y, face, nest=True))


def padded_cells(nside: int, patch: Patch = WHOLE_SKY) -> Array:
    """Each tile's cells with a one-pixel halo, `(tile, y, x)`; -1 at missing corners."""
    cells = face_cells(nside)
    padded = np.empty((12, nside + 2, nside + 2), dtype=np.int64)
    neighbours = hp.get_all_neighbours(nside, cells.ravel(), nest=True).reshape(8, *cells.shape)
    for (x, y), neighbour in zip(NEIGHBOUR_STEPS, neighbours, strict=True):
        padded[:, 1 + y : 1 + y + nside, 1 + x : 1 + x + nside] = neighbour
    padded[:, 1:-1, 1:-1] = cells
    side = nside // patch.nside
    x, y, face = hp.pix2xyf(patch.nside, patch.tiles, nest=True)
    tiles: Array = sliding_window_view(padded, (side + 2,) * 2, (1, 2))[face, y * side, x * side]
    return tiles


def places_among(cells: Array, nside: int) -> Array:
    """Where each cell of the sphere stands in `cells`, or -1. The entry for cell -1 is -1 too."""
    places = np.full(cell_count(nside) + 1, -1)
    places[cells] = np.arange(len(cells))
    return places


class FaceLayout(nn.Module):
    """Moves maps of one nside into and out of the face layout, and gives faces their halo."""

    def __init__(self, nside: int, patch: Patch = WHOLE_SKY) -> None:
        super().__init__()
        padded = padded_cells(nside, patch)
        self.nside, self.side, self.tiles = nside, nside // patch.nside, len(patch.tiles)
        cells = padded[:, 1:-1, 1:-1].ravel()
        places = places_among(cells, nside)
        self.from_maps = _Gather(cells, cell_count(nside))
        self.into_maps = _Gather(places[:-1], len(cells))
        self.with_halo = _Gather(places[padded.ravel()], len(cells))

    def to_faces(self, maps: Tensor) -> Tensor:
        """`(batch, channel, cell)` to `(batch * tile, channel, y, x)`."""
        return _as_images(self.from_maps(maps.transpose(1, 2)), self.side)

    def to_maps(self, faces: Tensor) -> Tensor:
        """The inverse of `to_faces`, with zeros outside the patch."""
        rows: Tensor = self.into_maps(self.rows(faces))
        return rows.transpose(1, 2)

    def pad(self, faces: Tensor) -> Tensor:
        """Add a one-pixel halo from the adjoining tiles, zero where there is none."""
        return _as_images(self.with_halo(self.rows(faces)), self.side + 2)

    def rows(self, faces: Tensor) -> Tensor:
        """View faces as `(batch, place, channel)`, a place being one (tile, y, x)."""
        return faces.permute(0, 2, 3, 1).reshape(-1, self.tiles * self.side**2, faces.shape[1])

    def faces(self, rows: Tensor) -> Tensor:
        """The inverse of `rows`."""
        return _as_images(rows, self.side)


def _as_images(rows: Tensor, side: int) -> Tensor:
    return rows.reshape(-1, side, side, rows.shape[-1]).permute(0, 3, 1, 2)


class _Gather(nn.Module):
    """`rows[:, sources]`, zero where a source is -1.

    Its gradient is a gather too, with a sum for the few rows that are read more than once. That
    takes a fraction of the time of the sum over all rows that autograd would do.
    """

    sources: Tensor
    missing: Tensor
    first_readers: Tensor
    unread: Tensor
    later_readers: Tensor

    def __init__(self, sources: Array, count: int) -> None:
        super().__init__()
        readers = np.flatnonzero(sources >= 0)
        read, first = np.unique(sources[readers], return_index=True)
        first_readers = np.zeros(count, np.int64)
        first_readers[read] = readers[first]
        tables = {
            "sources": sources.clip(0),
            "missing": np.flatnonzero(sources < 0),
            "first_readers": first_readers,
            "unread": np.setdiff1d(np.arange(count), read, assume_unique=True),
            "later_readers": np.delete(readers, first),
        }
        for name, table in tables.items():
            self.register_buffer(name, torch.from_numpy(table), persistent=False)

    def forward(self, rows: Tensor) -> Tensor:
        return cast(Tensor, _GatherRows.apply(rows, self))


class _GatherRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, gather: _Gather) -> Tensor:
        context.gather = gather
        return _select(rows, gather.sources).index_fill_(1, gather.missing, 0)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        gather, later = context.gather, context.gather.later_readers
        total = _select(gradient, gather.first_readers).index_fill_(1, gather.unread, 0)
        return total.index_add_(1, gather.sources[later], _select(gradient, later)), None


def _select(rows: Tensor, places: Tensor) -> Tensor:
    return rows.contiguous().index_select(1, places)
