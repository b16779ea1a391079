"""Several block-diagonal matrices with the same blocks."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array


class BlockMatrices(nn.Module):
    """Multiplies `(batch, n)` by each matrix, giving `(batch, matrix, n)`. Unfilled, it is 1."""

    index: Tensor
    sizes: Tensor
    values: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("index", torch.zeros(0, dtype=torch.long))
        self.register_buffer("sizes", torch.zeros(0, dtype=torch.long))
        self.register_buffer("values", torch.zeros(1, 0))

    def fill(self, blocks: Sequence[tuple[Array, Sequence[Array]]]) -> None:
        """Each block is its rows' numbers, and its symmetric part of each matrix."""
        self.index = torch.as_tensor(np.concatenate([index for index, _ in blocks]))
        self.sizes = torch.as_tensor([len(index) for index, _ in blocks])
        flat = [np.reshape(parts, (len(parts), -1)) for _, parts in blocks]
        self.values = torch.as_tensor(np.concatenate(flat, axis=1))

    def forward(self, vectors: Tensor) -> Tensor:
        """Entries that are in no block come out as zero."""
        if not len(self.sizes):
            return vectors[:, None]
        sizes = self.sizes.tolist()
        # With the batch last, gathering and scattering move whole rows.
        parts = vectors.T.contiguous()[self.index].split(sizes)
        blocks = self.values.split([size**2 for size in sizes], dim=1)
        products = [
            block.unflatten(1, (size, size)) @ part
            for block, part, size in zip(blocks, parts, sizes, strict=True)
        ]
        result = vectors.new_zeros(len(self.values), vectors.shape[1], len(vectors))
        return result.index_copy_(1, self.index, torch.cat(products, dim=1)).permute(2, 0, 1)
