"""Reduced bispectra as radial integrals of products, and the few products that stand for them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.nongaussian.cubic import CubicForms
from cmbforge.simulations.nongaussian.fisher import radial_fisher
from cmbforge.simulations.nongaussian.selection import select_greedily


@dataclass(frozen=True)
class RadialSums:
    """b = Σ weight × (X_ℓ₁(r) Y_ℓ₂(r) Z_ℓ₃(r) + 5 permutations), for each of several shapes."""

    legs: Array
    """The functions X, Y and Z, `(ℓ, field, leg, radius)`."""
    kinds: Array
    """The three legs of each kind of term, `(kind, 3)`."""
    weights: Array
    """With r² dr, `(shape, kind, radius)`."""

    def through(self, matrices: Array) -> Self:
        """Of the sky after these matrices `(ℓ, field, field)` have acted on it."""
        return replace(self, legs=np.einsum("lfg,lgar->lfar", matrices, self.legs))

    def at(self, ell_1: int, ell_2: int, ell_3: int) -> Array:
        """b of one triangle, `(shape, field, field, field)`."""
        orders = self.kinds[:, [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]]]
        legs = (self.legs[ell][:, orders[..., n]] for n, ell in enumerate((ell_1, ell_2, ell_3)))
        values: Array = np.einsum("xkpr,ykpr,zkpr,skr->sxyz", *legs, self.weights)
        return values

    def fisher(self) -> Array:
        """The Fisher matrix `(shape, shape)`, if the sky is whitened."""
        weights = self.weights.reshape(len(self.weights), -1)
        fisher: Array = weights @ self._between_terms @ weights.T
        return fisher

    def pruned(self, lost: float) -> tuple[CubicForms, Array]:
        """Choose a few terms that all shapes share, and refit their weights. The sky is whitened.

        Args:
            lost: The share of the information that it may cost, averaged over independent
                combinations of the shapes.

        Returns:
            Σ b x x x / 6 over all triangles of modes, and the Fisher matrix of what is kept.
        """
        sizes = np.sqrt(self._between_terms.diagonal().clip(1e-300))
        covariance = self._between_terms / np.outer(sizes, sizes)
        overlaps = (self.weights.reshape(len(self.weights), -1) * sizes) @ covariance
        strengths, axes = np.linalg.eigh(self.fisher())
        real = strengths > 1e-9 * strengths.max()
        targets = (axes[:, real] / np.sqrt(strengths[real])).T @ overlaps
        kept = sizes.argmax(keepdims=True)  # any one term will do for bispectra of zero
        if real.any():
            kept = select_greedily(covariance[None], targets[None], lost)
        weights = np.linalg.solve(covariance[np.ix_(kept, kept)], overlaps[:, kept].T).T

        count = self.legs.shape[-1]
        kinds, radii = np.divmod(kept, count)
        used, triples = np.unique(self.kinds[kinds] * count + radii[:, None], return_inverse=True)
        filters = self.legs.reshape(*self.legs.shape[:2], -1)[..., used].mT
        forms = CubicForms.scaled(filters, triples, weights / sizes[kept])
        return forms, weights @ overlaps[:, kept].T

    @cached_property
    def _between_terms(self) -> Array:
        return radial_fisher(self.legs, self.kinds).reshape(self.weights[0].size, -1)
