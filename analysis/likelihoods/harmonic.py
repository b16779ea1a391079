"""The exact likelihood of a full sky with isotropic noise."""

import numpy as np

from cmbforge.analysis.gaussian.full_sky import FullSky
from cmbforge.analysis.gaussian.sky_spectra import invert
from cmbforge.analysis.likelihoods import TOLERATED_LOSS, LogLikelihood, contract
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.harmonics import cross_spectra
from cmbforge.simulations.least_squares import LARGEST_EXACT_NSIDE

CELL_BUDGET = 5e8  # values of all the maps together: the transforms then take under a minute


def affordable_maps(model: FullSky) -> int:
    """How many maps can be transformed in under a minute."""
    instrument = model.instrument
    values = instrument.mask.size * len(instrument.fields) * len(instrument.channels)
    if instrument.nside > LARGEST_EXACT_NSIDE:
        values *= 7  # transforms to an iterative fit
    return max(100, int(CELL_BUDGET / values) // 100 * 100)


class HarmonicLikelihood:
    """The Wishart form  −2 ln L = Σ_ℓ (2ℓ + 1) [tr(C_ℓ⁻¹ Ĉ_ℓ) + ln det C_ℓ],  noise included.

    Foreground templates T add T Tᵀ to the covariance, which Woodbury's identity takes out again.
    `loss` is the share of the information that the model's multipoles miss.
    """

    best_fit = False
    valid = True

    def __init__(self, model: FullSky, loss: float) -> None:
        self.model = model
        self.capacity = affordable_maps(model)
        self.caveat = None
        if loss > TOLERATED_LOSS:
            reach = f"ℓ = {np.nonzero(model.kept)[0].max()}, as far as the grid is true"
            if model.spectra.noise_varies and not model.spare:
                reach += ", measures the noise level on those multipoles alone"
            self.caveat = f"It goes up to {reach}, and so misses {loss:.0%} of the information."
        self.templates = model.residual_templates if model.instrument.foregrounds else None

    def measure(self, maps: Array) -> Array:
        """The spectra of each map, then its cross-spectra with each template or its spare power."""
        coefficients = self.model.measure(maps)
        spectra = self._distinct(cross_spectra(coefficients))
        if self.model.spare:
            return np.hstack([spectra, self.model.spare_power(maps)])
        if self.templates is None:
            return spectra
        return np.hstack([spectra, *(self._crossed(coefficients, t) for t in self.templates)])

    def statistics(self, measurements: Array) -> Array:
        """The measurements themselves."""
        return measurements

    def at(self, points: Array) -> LogLikelihood:
        """As `Likelihood.at`."""
        precision, log_determinant = invert(self.model.covariance(points))
        repeats = self.model.modes[:, None, None] * (2 - np.eye(precision.shape[-1]))
        weights = self._distinct(precision) * self._distinct(repeats)
        offset = log_determinant @ self.model.modes
        if self.model.spare:
            inverse, logarithm = self.model.spare.terms(self.model.spectra, points)
            weights, offset = np.concatenate([weights, inverse], axis=-1), offset + logarithm
        if self.templates is None:
            return lambda statistics: (contract(statistics, weights) + offset) / -2

        overlaps = np.stack([self._crossed(self.templates, t) for t in self.templates])
        left, widening = invert(np.eye(len(overlaps)) + np.inner(weights, overlaps))

        def log_likelihood(statistics: Array) -> Array:
            parts = np.split(statistics, 1 + len(overlaps), axis=1)
            quadratic, *crossed = (contract(part, weights) for part in parts)
            explained = np.einsum("k...,...kq,q...->...", crossed, left, crossed)
            values: Array = (quadratic - explained + offset + widening) / -2
            return values

        return log_likelihood

    def _crossed(self, coefficients: Array, template: Array) -> Array:
        """The symmetric part of the cross-spectra of `(sample, field, mode)` with a template."""
        joined = np.concatenate(np.broadcast_arrays(coefficients, template), axis=1)
        crossed = cross_spectra(joined)[..., : len(template), len(template) :]
        return self._distinct(crossed + crossed.mT) / 2

    def _distinct(self, matrices: Array) -> Array:
        kept = self.model.kept
        entries: Array = matrices[..., np.triu(kept[:, :, None] & kept[:, None, :])]
        return entries
