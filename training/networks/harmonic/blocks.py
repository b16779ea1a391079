"""Several block matrices with the same blocks, which share no row and no column."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array


class SharedBlock(NamedTuple):
    """The numbers of some rows and columns, and each matrix there: `(matrix, row, column)`."""

    rows: Array
    columns: Array
    values: Array


class BlockMatrices(nn.Module):
    """Multiplies `(batch, n)` by each matrix, giving `(batch, matrix, n)`. Unfilled, it is 1."""

    index: Tensor
    """The rows of all the blocks, and then their columns. One list may serve as both."""
    sizes: Tensor
    """The blocks' heights and widths, `(2, block)`; or `(block,)` where one list serves."""
    values: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("index", torch.zeros(0, dtype=torch.long))
        self.register_buffer("sizes", torch.zeros(0, dtype=torch.long))
        self.register_buffer("values", torch.zeros(1, 0))

    def fill(self, blocks: Sequence[SharedBlock]) -> None:
        """Take these blocks in place of any that it had."""
        rows, columns, values = zip(*blocks, strict=True)
        self.index = torch.as_tensor(np.concatenate(rows + columns))
        self.sizes = torch.as_tensor([list(map(len, rows)), list(map(len, columns))])
        flat = [part.reshape(len(part), -1) for part in values]
        self.values = torch.as_tensor(np.concatenate(flat, axis=1))

    def forward(self, vectors: Tensor) -> Tensor:
        """Entries that are in no block's rows come out as zero."""
        if not len(self.sizes):
            return vectors[:, None]
        heights, widths = sizes = self.sizes.expand(2, -1)
        rows, columns = self.index[: heights.sum()], self.index[-widths.sum() :]
        # With the batch last, gathering and scattering move whole rows.
        parts = vectors.T.contiguous()[columns].split(widths.tolist())
        blocks = self.values.split(sizes.prod(0).tolist(), dim=1)
        result = vectors.new_zeros(len(self.values), vectors.shape[1], len(vectors))
        for own, block, part in zip(rows.split(heights.tolist()), blocks, parts, strict=True):
            result.index_copy_(1, own, block.unflatten(1, (len(own), len(part))) @ part)
        return result.permute(2, 0, 1)
