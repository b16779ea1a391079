"""Chebyshev convolution on the graph of HEALPix neighbours (Perraudin et al. 2019, DeepSphere)."""

from math import gcd
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.sphere import lazy_healpy as hp
from cmbforge.training.layers.faces import places_among


class Laplacian(nn.Module):
    """The normalised Laplacian less the identity, −D^−½ W D^−½, whose spectrum lies in [−1, 1].

    The nodes are the NESTED `cells`, and an edge between neighbours has the weight exp(−d² / ρ²),
    with ρ the mean length of an edge. It acts on the first axis of `(node, ...)`.
    """

    neighbours: Tensor
    weights: Tensor

    def __init__(self, nside: int, cells: Array) -> None:
        super().__init__()
        neighbours = places_among(cells, nside)[hp.get_all_neighbours(nside, cells, nest=True).T]
        centres = np.transpose(hp.pix2vec(nside, cells, nest=True))
        lengths = np.linalg.norm(centres[neighbours] - centres[:, None], axis=-1)
        joined = neighbours >= 0
        weights = joined * np.exp(
            -((lengths * max(joined.sum(), 1) / lengths[joined].sum().clip(1e-9)) ** 2)
        )
        root_degree = np.sqrt(weights.sum(axis=1).clip(1e-30))
        weights /= -root_degree[:, None] * root_degree[neighbours]
        self.register_buffer("neighbours", torch.as_tensor(neighbours.clip(0)).contiguous(), False)
        self.register_buffer("weights", torch.as_tensor(weights).float().contiguous(), False)

    def forward(self, values: Tensor) -> Tensor:
        """The matrix times `(node, ...)`."""
        return cast(Tensor, _SymmetricProduct.apply(values, self))


class _SymmetricProduct(torch.autograd.Function):
    """The matrix is symmetric, so the gradient is the same product."""

    @staticmethod
    def forward(context: Any, values: Tensor, matrix: Laplacian) -> Tensor:
        context.matrix = matrix
        weights = matrix.weights.to(values.dtype)
        rows = values.flatten(1).contiguous()
        sums = functional.embedding_bag(
            matrix.neighbours, rows, mode="sum", per_sample_weights=weights
        )
        return sums.view(values.shape)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return context.matrix(gradient), None


class ChebyshevConv(nn.Module):
    """Σ_k T_k(L) x θ_k for k up to `order`, from `(node, batch, in)` to `(node, batch, out)`.

    The filter reaches `order` neighbours away, and is the same in every direction.
    """

    def __init__(self, laplacian: Laplacian, inputs: int, outputs: int, order: int) -> None:
        super().__init__()
        self.laplacian, self.order = laplacian, order
        self.mix = nn.Linear((order + 1) * inputs, outputs)

    def forward(self, values: Tensor) -> Tensor:
        """`(node, batch, in)` to `(node, batch, out)`."""
        terms = [values, self.laplacian(values)]
        while len(terms) <= self.order:
            terms.append(terms[-2].lerp(self.laplacian(terms[-1]), 2))  # 2 L T_k − T_k−1
        # As a 1×1 convolution, so narrow a product is quicker than as a linear layer.
        images = torch.cat(terms, dim=-1).unflatten(0, (-1, gcd(len(values), 4)))
        kernel = self.mix.weight[..., None, None]
        mixed = functional.conv2d(images.permute(0, 3, 1, 2), kernel, self.mix.bias)
        return mixed.permute(0, 2, 3, 1).flatten(0, 1)
