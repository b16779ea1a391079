"""A likelihood of cleaned band powers, marginal over the doubt in what else they hold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmbforge.analysis.gaussian.sky_spectra import STEP, SkySpectra
from cmbforge.analysis.likelihoods import LogLikelihood
from cmbforge.analysis.separation.cleaned import Cleaned
from cmbforge.analysis.separation.response import Response
from cmbforge.simulations.conventions import Array


@dataclass(frozen=True)
class CleanedLikelihood:
    """−2 ln L = Xᵀ (1 + τ τᵀ)⁻¹ X, the form of Hamimeche & Lewis (2008) for a single field.

    X = ±√(ν (x − ln x − 1)), where x is a slot's power over its mean. With no doubt this is the
    Wishart likelihood, so it holds where a band has few modes. τ is the doubt, in units of each
    band's scatter at the sky's best fit.
    """

    response: Response
    spectra: SkySpectra
    best_fit = False

    def pack(self, skies: Sequence[Cleaned], widening: Array | float = 1.0) -> Array:
        """Their statistics, with the variance of each slot multiplied by `widening`, `(slot,)`."""
        probes, rows = self.response.signal(self.spectra, self.spectra.probes), []
        for power, freedom, noise, doubt in skies:
            misfits = deviates(power, freedom, probes + noise)
            mean = probes[np.argmin(np.vecdot(misfits, misfits))] + noise
            shapes = doubt * (np.sqrt(freedom / 2) / mean)[:, None]
            root = np.linalg.inv(np.linalg.cholesky(np.eye(len(mean)) + shapes @ shapes.T))
            rows.append(np.r_[power, freedom / widening, noise, root.ravel()])
        return np.array(rows)

    def at(self, points: Array) -> LogLikelihood:
        """As `Likelihood.at`."""
        signal = self.response.signal(self.spectra, points)

        def log_likelihood(statistics: Array) -> Array:
            signals = np.broadcast_to(signal, (len(statistics), *signal.shape[-2:]))
            whitened = map(self._whitened, statistics, signals)
            return np.array([np.vecdot(each, each) for each in whitened]) / -2

        return log_likelihood

    def expansion(self, statistics: Array, points: Array) -> tuple[Array, Array]:
        """As `Expandable.expansion`."""
        misfits, slopes = self.linearised(statistics, points)
        return -np.matvec(slopes, misfits), slopes @ slopes.mT

    def linearised(self, statistics: Array, points: Array) -> tuple[Array, Array]:
        """Each sky's whitened misfit at its own point, `(sample, slot)`, and how that changes with
        the fractions of the `UnitCube`, `(sample, unknown, slot)`.
        """
        cube = self.spectra.cube
        steps = STEP * np.vstack([np.zeros(points.shape[1]), np.eye(points.shape[1])])
        near = cube.points(cube.fractions(points)[:, None] + steps)
        signals = self.response.signal(self.spectra, near)
        misfits = np.array(list(map(self._whitened, statistics, signals)))
        return misfits[:, 0], (misfits[:, 1:] - misfits[:, :1]) / STEP

    def _whitened(self, statistics: Array, signals: Array) -> Array:
        rows = statistics.reshape(-1, signals.shape[-1])
        power, freedom, noise = rows[:3]
        whitened: Array = deviates(power, freedom, signals + noise) @ rows[3:].T
        return whitened


def deviates(power: Array, freedom: Array, mean: Array) -> Array:
    """X, which is nearly a unit normal. The arguments broadcast."""
    excess = (power / mean.clip(1e-300)).clip(1e-12, 1e12) - 1
    return np.asarray(np.copysign(np.sqrt(freedom * (excess - np.log1p(excess)).clip(0)), excess))
