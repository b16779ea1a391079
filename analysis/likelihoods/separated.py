"""The likelihood of a sky behind foregrounds, once a `Cleaner` has combined its channels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmbforge.analysis.gaussian.sky_spectra import STEP, SkySpectra
from cmbforge.analysis.likelihoods import LogLikelihood
from cmbforge.analysis.likelihoods.banded import linear_fit
from cmbforge.analysis.separation.cleaned import Cleaned
from cmbforge.analysis.separation.response import Response
from cmbforge.simulations.conventions import Array

LIKELY_MISFIT = 0.3  # of a parameter's variance, before any widening


@dataclass(frozen=True)
class SeparatedLikelihood:
    """−2 ln L = Xᵀ (1 + τ τᵀ)⁻¹ X, the form of Hamimeche & Lewis (2008) for a single field.

    X = ±√(ν (x − ln x − 1)), where x is a slot's cleaned power over its mean. With no doubt this is
    the Wishart likelihood, so it holds where a band has few modes. τ is the doubt, in units of each
    band's scatter at the sky's best fit.
    """

    response: Response
    spectra: SkySpectra
    widening: Array | float = 1.0
    """The factor on the variance of each slot, `(slot,)`."""
    best_fit = False

    def statistics(self, skies: Sequence[Cleaned]) -> Array:
        """The numbers that it depends on, `(sky, statistic)`."""
        probes, rows = self.response.signal(self.spectra, self.spectra.probes), []
        for power, freedom, noise, doubt, shift in skies:
            misfits = _deviates(power, freedom, probes + noise)
            scatter = (probes[np.vecdot(misfits, misfits).argmin()] + noise) / np.sqrt(freedom / 2)
            shapes = doubt / scatter[:, None]
            root = np.linalg.inv(np.linalg.cholesky(np.eye(len(power)) + shapes @ shapes.T))
            rows.append(np.r_[power, freedom, noise, shift / scatter, root.ravel()])
        return np.array(rows)

    def calibrated(self, statistics: Array, points: Array) -> Self:
        """Widened in each field by what the errors of simulated skies call for.

        Args:
            statistics: Of those skies.
            points: Their true values, `(sky, unknown)`.
        """
        misfits, slopes = self._linearised(statistics, points)
        rows, ratios = linear_fit(np.matvec(slopes, -misfits), slopes @ slopes.mT, self.spectra)
        by_slot = np.mean((rows @ slopes) ** 2, axis=0).clip(1e-300)
        same_field = np.equal.outer(self.response.fields, self.response.fields)
        shares = by_slot @ same_field / by_slot.sum(axis=1, keepdims=True)
        trust = 1 / (1 + 2 / len(points) / LIKELY_MISFIT**2)
        factors = (ratios @ shares / shares.sum(axis=0)) ** trust
        return replace(self, widening=self.widening * factors)

    def at(self, points: Array) -> LogLikelihood:
        """As `Likelihood.at`."""
        signal = self.response.signal(self.spectra, points)

        def log_likelihood(statistics: Array) -> Array:
            signals = np.broadcast_to(signal, (len(statistics), *signal.shape[-2:]))
            whitened = map(self._whitened, statistics, signals, strict=True)
            return np.array([np.vecdot(each, each) for each in whitened]) / -2

        return log_likelihood

    def expansion(self, statistics: Array, points: Array) -> tuple[Array, Array]:
        """As `Expandable.expansion`."""
        misfits, slopes = self._linearised(statistics, points)
        return np.matvec(slopes, -misfits), slopes @ slopes.mT

    def _linearised(self, statistics: Array, points: Array) -> tuple[Array, Array]:
        """Each sky's whitened misfit at its own point, `(sample, slot)`, and how that changes with
        the fractions of the `UnitCube`, `(sample, unknown, slot)`.
        """
        cube = self.spectra.cube
        steps = STEP * np.vstack([np.zeros(points.shape[1]), np.eye(points.shape[1])])
        near = cube.points(cube.fractions(points)[:, None] + steps)
        signals = self.response.signal(self.spectra, near)
        misfits = np.array(list(map(self._whitened, statistics, signals, strict=True)))
        return misfits[:, 0], (misfits[:, 1:] - misfits[:, :1]) / STEP

    def _whitened(self, statistics: Array, signals: Array) -> Array:
        rows = statistics.reshape(-1, signals.shape[-1])
        (power, freedom, noise, shift), root = rows[:4], rows[4:] / np.sqrt(self.widening)
        whitened: Array = (_deviates(power, freedom, signals + noise) + shift) @ root.T
        return whitened


def _deviates(power: Array, freedom: Array, mean: Array) -> Array:
    excess = (power / mean.clip(1e-300)).clip(1e-12, 1e12) - 1
    return np.asarray(np.copysign(np.sqrt(freedom * (excess - np.log1p(excess)).clip(0)), excess))
