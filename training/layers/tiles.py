"""Convolution, ReLU and average pooling as a few matrix products: the fast form on a CPU.

The blocks act on `(row, batch, channel)` arrays, with one row for each cell, so that gathering
neighbours copies long runs of memory. They hold no weights: they borrow a `HealpixConv`'s and give
the same result. Winograd's transform costs a digit of precision, which float32 can spare and half
precision cannot.
"""

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.training.layers.convolution import HealpixConv
from cmbforge.training.layers.faces import padded_cells

# Interpolation points for each tile side. This choice keeps the rounding error near 1e-6.
POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, 1.0, -1.0, 2.0, -0.5)}


class DirectBlock(nn.Module):
    """The first block, for few channels: NESTED maps in, rows at half the nside out.

    `cells` names the NESTED cell of each output row.
    """

    sources: Tensor

    def __init__(self, nside: int, channels: int) -> None:
        super().__init__()
        count = cell_count(nside)
        patches = _tile_cells(nside, side=2)
        self.cells = patches[1, 1] // 4
        # (kernel y, kernel x, y, x, tile): the nine neighbours of each cell of a tile.
        windows = sliding_window_view(patches, (2, 2), axis=(0, 1)).transpose(0, 1, 3, 4, 2)
        neighbours = windows.reshape(9, count)
        zero, one = channels * count, channels * count + 1
        taps = [np.where(neighbours < 0, zero, neighbours + count * c) for c in range(channels)]
        # A last tap of ones carries the bias, which saves a pass over the largest array.
        sources = np.vstack([*taps, np.full(count, one)]).ravel()
        self.register_buffer("sources", torch.from_numpy(sources), persistent=False)

    def forward(self, maps: Tensor, convolution: HealpixConv) -> Tensor:
        batch = len(maps)
        values = torch.cat([maps.flatten(1).T, maps.new_zeros(1, batch), maps.new_ones(1, batch)])
        weight = torch.vstack([convolution.kernel().flatten(1).T, convolution.bias]) / 4
        patches = values.index_select(0, self.sources).view(len(weight), 4, -1).permute(1, 2, 0)
        quarters = (patches @ weight).relu_()
        return quarters.sum(0).view(len(self.cells), batch, weight.shape[1])


class WinogradBlock(nn.Module):
    """A later block: rows holding the NESTED `cells` in, rows at half the nside out.

    Winograd's minimal filtering (Lavin & Gray 2016) convolves a 4×4 tile with 36 products for each
    pair of channels, where the direct sum takes 144. `cells` names the cell of each output row.
    """

    sources: Tensor

    def __init__(self, nside: int, cells: Array) -> None:
        super().__init__()
        self.side = min(nside, 4)
        self.matrices = winograd_matrices(self.side)
        patches = _tile_cells(nside, self.side)
        self.cells = patches[1:-1:2, 1:-1:2].ravel() // 4
        sources = np.where(patches < 0, cells.size, np.argsort(cells)[patches]).ravel()
        self.register_buffer("sources", torch.from_numpy(sources), persistent=False)

    def forward(self, rows: Tensor, convolution: HealpixConv) -> Tensor:
        _, batch, channels = rows.shape
        of_patch, of_kernel, to_tile = (rows.new_tensor(matrix) for matrix in self.matrices)
        points, half = (self.side + 2) ** 2, self.side // 2
        with_zero = torch.cat([rows, rows.new_zeros(1, batch, channels)])
        patches = _transform(of_patch, with_zero.index_select(0, self.sources))
        kernel = _transform(of_kernel, convolution.kernel().permute(2, 3, 1, 0) / 4)
        products = patches.view(points, -1, channels) @ kernel.view(points, channels, -1)
        filters = products.shape[-1]
        tiles = _transform(to_tile, products).view(half, 2, half, 2, -1, filters)
        quarters = (tiles + convolution.bias / 4).relu_()
        return quarters.sum((1, 3)).view(len(self.cells), batch, filters)


def winograd_matrices(side: int) -> tuple[Array, Array, Array]:
    """P, K, T such that T (P d × K g) is the correlation of `side` + 2 values d with three taps g.

    This is the transpose of multiplying two polynomials by evaluating them at `POINTS` and at
    infinity, and interpolating.
    """

    def evaluation(terms: int) -> Array:
        return np.vstack([np.vander(POINTS[side], terms, increasing=True), np.eye(terms)[-1]])

    return np.linalg.inv(evaluation(side + 2)).T, evaluation(3), evaluation(side).T


def _tile_cells(nside: int, side: int) -> Array:
    """The NESTED cells of each square tile and its halo, `(side + 2, side + 2, tile)`; -1 if none."""
    windows = sliding_window_view(padded_cells(nside), (side + 2, side + 2), axis=(1, 2))
    return windows[:, ::side, ::side].reshape(-1, side + 2, side + 2).transpose(1, 2, 0)


def _transform(matrix: Tensor, tiles: Tensor) -> Tensor:
    """Apply a matrix along y and along x of an array laid out as (y, x, anything)."""
    new, old = matrix.shape
    along_y = matrix @ tiles.reshape(old, -1)
    return torch.bmm(matrix.expand(new, new, old), along_y.view(new, old, -1))
