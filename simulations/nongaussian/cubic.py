"""Sums of products of three filtered maps: KSW's statistic, and its gradient, which makes skies."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.harmonics import mix
from cmbforge.simulations.nongaussian.large_grid import LargeGrid, batches, product_grid
from cmbforge.simulations.nongaussian.trimmed_grid import TrimmedGrid


@dataclass(frozen=True)
class CubicForms:
    """T(a) = Σ weight ∫ X Y Z dΩ for each of several shapes, where X, Y and Z are a, filtered."""

    filters: Array
    """`(ℓ, filter, field)`."""
    triples: Array
    """The filters of each term, `(term, 3)`."""
    weights: Array
    """`(shape, term)`."""

    @classmethod
    def scaled(cls, filters: Array, triples: Array, weights: Array) -> Self:
        """With filters that turn a white sky into maps of variance 1, as float32 needs."""
        modes = (2 * np.arange(len(filters)) + 1) / (4 * np.pi)
        sizes = np.sqrt(modes @ np.sum(filters**2, axis=2))
        return cls(filters / sizes[:, None], triples, weights * sizes[triples].prod(axis=1))

    def after(self, matrices: Array) -> Self:
        """T(M a), for matrices M, `(ℓ, field, field)`."""
        return replace(self, filters=self.filters @ matrices)

    def __call__(self, coefficients: Array) -> Array:
        """From `(sample, field, mode)` to T, `(sample, shape)`."""
        integrals = np.empty((len(coefficients), len(self.triples)))
        solid_angles = self._grid.weights.astype(float)
        for batch, maps in self._maps(coefficients):
            for term, (x, y, z) in enumerate(self.triples):
                integrals[batch, term] = (maps[:, x] * maps[:, y] * maps[:, z]) @ solid_angles
        values: Array = integrals @ self.weights.T
        return values

    def gradient(self, coefficients: Array) -> Array:
        """From `(sample, field, mode)` to ∂T/∂a, float32 `(sample, shape, field, mode)`."""
        others = np.sort(self.triples[:, [[1, 2], [0, 2], [0, 1]]]).reshape(-1, 2)
        pairs, pair_of = np.unique(others, axis=0, return_inverse=True)
        of_pairs = np.eye(len(pairs))[pair_of].reshape(-1, 3, len(pairs))
        parts = self.weights, self.filters[:, self.triples], of_pairs
        matrices = np.einsum("st,ltnf,tnp->lsfp", *parts, optimize=True)

        count, fields, modes = coefficients.shape
        gradient = np.empty((count, len(self.weights), fields, modes), np.float32)
        for batch, maps in self._maps(coefficients):
            products = np.empty((len(maps), len(pairs), maps.shape[-1]), np.float32)
            for pair, (x, y) in enumerate(pairs):
                np.multiply(maps[:, x], maps[:, y], out=products[:, pair])
            analysed = self._grid.analyse(products.reshape(-1, maps.shape[-1]))
            analysed = analysed.reshape(modes, -1, len(pairs))
            mixed = mix(matrices.reshape(len(matrices), -1, len(pairs)), analysed)
            gradient[batch] = mixed.transpose(1, 2, 0).reshape(-1, *gradient.shape[1:])
        return gradient

    @property
    def _grid(self) -> TrimmedGrid | LargeGrid:
        lmax = len(self.filters) - 1
        return product_grid(lmax, 3 * lmax)

    def _maps(self, coefficients: Array) -> Iterator[tuple[slice, Array]]:
        """`(sample, filter, point)`, for one run of samples after another."""
        grid, filters = self._grid, self.filters.shape[1]
        for batch in batches(len(coefficients), filters * len(grid.weights)):
            filtered = mix(self.filters, coefficients[batch].transpose(2, 0, 1))
            maps = grid.synthesise(filtered.reshape(len(filtered), -1))
            yield batch, maps.reshape(-1, filters, maps.shape[1])
