"""Convolution, ReLU and average pooling as a few matrix products: the fast form on a CPU.

The blocks act on `(row, batch, channel)` arrays, with one row for each cell, so that gathering
neighbours copies long runs of memory. A batch passes through as a list of parts, each small enough
for the cache. The blocks hold no weights: they borrow a `HealpixConv`'s. The quarter of the average
goes into those weights, as ReLU commutes with a positive factor.

Winograd's transform costs a digit of precision, which float32 can spare and half precision cannot.
"""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.training.layers.convolution import HealpixConv
from cmbforge.training.layers.faces import padded_cells, places_among
from cmbforge.training.layers.patch import Patch

# Interpolation points for each tile side. This choice keeps the rounding error near 1e-6.
POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 1.0, -1.0, 2.0, -0.5)}


class DirectBlock(nn.Module):
    """The first block, for few channels: NESTED maps in, rows at half the nside out.

    `cells` names the NESTED cell of each output row.
    """

    sources: Tensor

    def __init__(self, nside: int, channels: int, patch: Patch) -> None:
        super().__init__()
        count = cell_count(nside)
        patches = _tile_cells(nside, 2, patch)
        self.cells = patches[1, 1] // 4
        # (kernel y, kernel x, y, x, tile): the nine neighbours of each cell of a tile.
        windows = sliding_window_view(patches, (2, 2), axis=(0, 1)).transpose(0, 1, 3, 4, 2)
        neighbours = windows.reshape(9, -1)
        zero, one = channels * count, channels * count + 1
        taps = [np.where(neighbours < 0, zero, neighbours + count * c) for c in range(channels)]
        # A last tap of ones carries the bias, which saves a pass over the largest array.
        sources = np.vstack([*taps, np.full(neighbours.shape[1], one)]).ravel()
        self.register_buffer("sources", torch.from_numpy(sources), persistent=False)

    def forward(self, parts: list[Tensor], convolution: HealpixConv) -> list[Tensor]:
        """Each part from `(batch, channel, cell)` to `(row, batch, filter)`."""
        weight = torch.vstack([convolution.kernel().flatten(1).T, convolution.bias]) / 4
        return [self._block(maps, weight) for maps in parts]

    def _block(self, maps: Tensor, weight: Tensor) -> Tensor:
        batch, (taps, filters) = len(maps), weight.shape
        values = torch.cat([maps.flatten(1).T, maps.new_zeros(1, batch), maps.new_ones(1, batch)])
        patches = values.index_select(0, self.sources).view(taps, 4, -1).permute(1, 2, 0)
        quarters = (patches @ weight).relu_()
        return quarters.sum(0).view(len(self.cells), batch, filters)


class WinogradBlock(nn.Module):
    """A later block: rows holding the NESTED `cells` in, rows at half the nside out.

    Winograd's minimal filtering (Lavin & Gray 2016) convolves a 4×4 tile with 36 products for each
    pair of channels, where the direct sum takes 144. `cells` names the cell of each output row.
    """

    sources: Tensor

    def __init__(self, nside: int, cells: Array, patch: Patch) -> None:
        super().__init__()
        side = min(nside, 4)
        patches = _tile_cells(nside, side, patch)
        self.cells = patches[1:-1:2, 1:-1:2].ravel() // 4
        places = places_among(cells, nside)[patches.ravel()]
        sources = np.where(places < 0, cells.size, places)
        self.register_buffer("sources", torch.from_numpy(sources), persistent=False)
        # Not buffers, which would be rounded to float32 and stay so in a float64 network.
        self.of_patch, of_kernel, to_tile = winograd_matrices(side)
        self.of_kernel = np.kron(of_kernel, of_kernel) / 4
        # The place in the 2×2 pooling window comes first, so that pooling sums over one axis.
        by_window = np.arange(side**2).reshape(side // 2, 2, side // 2, 2).transpose(1, 3, 0, 2)
        self.to_tile = np.kron(to_tile, to_tile)[by_window.ravel()]

    def forward(self, parts: list[Tensor], convolution: HealpixConv) -> list[Tensor]:
        """Each part from `(row, batch, channel)` to `(row / 4, batch, filter)`."""
        kernel = convolution.kernel().flatten(2).permute(2, 1, 0).contiguous()
        kernel = torch.tensordot(kernel.new_tensor(self.of_kernel), kernel, dims=1)
        bias = convolution.bias / 4
        return [self._block(rows, kernel, bias) for rows in parts]

    def _block(self, rows: Tensor, kernel: Tensor, bias: Tensor) -> Tensor:
        batch, (points, channels, filters) = rows.shape[1], kernel.shape
        with_zero = torch.cat([rows, rows.new_zeros(1, batch, channels)])
        patches = with_zero.index_select(0, self.sources)
        transformed = _along_both_axes(rows.new_tensor(self.of_patch), patches)
        products = torch.bmm(transformed.view(points, -1, channels), kernel)
        tiles = rows.new_tensor(self.to_tile) @ products.flatten(1)
        quarters = (tiles.view(4, -1, filters) + bias).relu_()
        return quarters.sum(0).view(len(self.cells), batch, filters)


def winograd_matrices(side: int) -> tuple[Array, Array, Array]:
    """P, K, T such that T (P d × K g) is the correlation of `side` + 2 values d with three taps g.

    This is the transpose of multiplying two polynomials by evaluating them at `POINTS` and at
    infinity, and interpolating.
    """

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(POINTS[side], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(side + 2)).T, evaluation(3), evaluation(side).T


def _tile_cells(nside: int, side: int, patch: Patch) -> Array:
    """The NESTED cells of each tile and its halo, `(side + 2, side + 2, tile)`; -1 if none."""
    tiles = Patch(nside // side, patch.cells(nside // side))
    cells = padded_cells(nside, tiles).transpose(1, 2, 0)
    return np.where(np.isin(cells, patch.cells(nside)), cells, -1)


def _along_both_axes(matrix: Tensor, patches: Tensor) -> Tensor:
    """Apply a square matrix along y and along x of an array laid out as (y, x, anything)."""
    size = len(matrix)
    along_y = matrix @ patches.view(size, -1)
    return torch.bmm(matrix.expand(size, size, size), along_y.view(size, size, -1))
