"""Estimates of a cut sky's Fisher matrix from random probes, by the Wiener filter.

The maps have the covariance C = Y Σ Yᵀ + N, with N white and Σ = L Lᵀ all the rest. With
H = Lᵀ Yᵀ C⁻¹ Y L and D = L⁺ ∂Σ L⁺ᵀ, the Fisher matrix is ½ tr(D_a H D_b H). That is the mean of
½ (D_a z)·(H D_b H z) over probes z of ±1, and the filter takes the maps Y L z to L H z.

A filter that stops early is not symmetric. With one solve after the other, as here, that costs
little: ½ (H D_a z)·(D_b H z) has the same limit, but takes ten times the steps to reach it.
"""

from dataclasses import dataclass

import numpy as np

from cmbforge.analysis.gaussian.full_sky import among
from cmbforge.simulations.conventions import Array, multipoles, nside_of
from cmbforge.simulations.sphere.transform import synthesise
from cmbforge.simulations.weighting.wiener import WienerFilter

NEGLIGIBLE = 1e-9  # an eigenvalue of the correlations between rows
LEAST_WEIGHT = 1e-3  # of the greatest


@dataclass(frozen=True)
class Probing:
    """What probes go through. The matrices are `(ℓ, row, row)`, with a row a channel's field."""

    filter: WienerFilter
    root: Array
    """L."""
    whitening: Array
    """L⁺."""
    slopes: Array
    """D, one for each unknown."""
    read: Array
    """Whether each multipole is read, `(ℓ,)`."""
    weights: Array
    """`(ℓ, row)`. One z is multiplied by them and the other divided, which keeps the mean, and
    spares the estimate the noise of modes on which D is slight."""

    @classmethod
    def of(cls, wiener: WienerFilter, slopes: Array, read: range | None) -> Probing:
        """For the derivatives `(unknown, ℓ, row, row)` of the filter's own Σ.

        The unknowns should be about equally well measured, and far from degenerate.
        """
        scale = np.sqrt(wiener.covariance.diagonal(0, 1, 2)).clip(1e-100)[..., None]
        strengths, axes = np.linalg.eigh(wiener.covariance / scale / scale.mT)
        sizes = np.sqrt(strengths.clip(NEGLIGIBLE))[:, None]
        axes *= strengths[:, None] > NEGLIGIBLE
        root, whitening = scale * axes * sizes, (axes / sizes / scale).mT
        slopes, is_read = whitening @ slopes @ whitening.mT, among(read, wiener.lmax)
        squares, turn = np.linalg.eigh(np.sum(slopes @ slopes, axis=0))
        weights = squares.clip(0) ** 0.25
        weights = (weights / (weights[is_read].max(initial=0) or 1)).clip(LEAST_WEIGHT, 1)
        slopes = turn.mT @ slopes @ turn
        return cls(wiener, root @ turn, turn.mT @ whitening, slopes, is_read, weights)

    def __call__(self, task: tuple[int, range]) -> Array:
        """From the filter's steps and the numbers of some probes to `(probe, 2, unknown, unknown)`.

        With D' the part of D that is read, the two matrices are V = ½ tr(D'_a H D'_b H) and
        R − V = ½ tr(D'_a H (D − D')_b H). V is the covariance of quadratic sums over that part,
        and R their response to the unknowns.
        """
        steps, numbers = task
        ell = multipoles(self.filter.lmax)
        weights, is_read = self.weights[ell].T.astype(np.float32), self.read[ell]
        signs = np.array([-1, 1], np.float32)
        probes = np.array([np.random.default_rng(n).choice(signs, weights.shape) for n in numbers])
        once = self._through(probes * weights, steps) * is_read
        twice = self._through(np.concatenate([_apply(d, once) for d in self.slopes]), steps)
        estimates = np.empty((len(numbers), 2, len(self.slopes), len(self.slopes)))
        for b, slope in enumerate(self.slopes):
            left = _apply(slope, probes / weights)
            for a, right in enumerate(np.split(twice, len(self.slopes))):
                products = np.sum(left * right, axis=1, dtype=float) / 2
                estimates[:, :, a, b] = products @ np.column_stack([is_read, ~is_read])
        estimates[:, 0] = (estimates[:, 0] + estimates[:, 0].mT) / 2
        return estimates

    def _through(self, white: Array, steps: int) -> Array:
        """H times `(sample, row, mode)`."""
        shape, skies = self.filter.weights.shape, _apply(self.root, white)
        nside = nside_of(self.filter.weights)
        # One at a time, they need no tables beside the filter's own.
        parts = skies.reshape(-1, 1, len(self.filter.fields), skies.shape[-1])
        maps = np.array([synthesise(part, nside) for part in parts]).reshape(-1, *shape)
        return _apply(self.whitening, self.filter.converged(maps, steps))


def _apply(matrices: Array, coefficients: Array) -> Array:
    """`(ℓ, row, row)` times `(sample, row, mode)`."""
    product = np.empty_like(coefficients)
    for ell, matrix in enumerate(matrices):
        modes = slice(ell**2, (ell + 1) ** 2)
        product[..., modes] = matrix @ coefficients[..., modes]
    return product
