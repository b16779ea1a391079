"""One channel's noise on the kept cells, and the weighting that it calls for."""

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from cmbforge.analysis.gaussian.full_sky import ROUNDING
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.sphere.masks import dipole_basis

FLOOR = 1e-5  # of the signal variance: white noise that the weights assume, to stay finite
PROBES = 16


class PixelNoise:
    """The covariance N over `(field, kept cell)`, and a whitener A with AᵀA = (N + floor)⁻¹.

    Where the monopole and dipole are removed, A gives them no weight.
    """

    def __init__(self, instrument: Instrument, channel: Channel, signal_variance: Array) -> None:
        mask = instrument.mask
        regularising = float(instrument.preparation.regularising_noise) ** 2
        signal = signal_variance.repeat(mask.sum())
        self.variance = regularising + ROUNDING * signal
        self.dense: Array | None = None
        self.adjustable = np.zeros(signal.shape)
        self.known = True
        for noise in channel.noise:
            covariance = noise.covariance(mask)
            if covariance is None:
                self.known = False
                white = np.broadcast_to(noise.sketch()[0], (len(instrument.fields), mask.size))
                covariance = white[:, mask].ravel()
            if covariance.ndim == 1:
                self.variance += covariance
                self.adjustable += covariance
            else:
                self.dense = covariance if self.dense is None else self.dense + covariance

        self.floor = FLOOR * signal
        if self.dense is not None:
            # A matrix kept in single precision may fall just short of positive.
            self.floor += FLOOR * self.dense.diagonal()
        self._root = self._factorise()
        self._ignored = np.zeros((self.variance.size, 0))
        if instrument.preparation.remove_dipole and "T" in instrument.fields:
            templates = np.zeros((self.variance.size, 4))
            templates[: mask.sum()] = dipole_basis(mask)[:, mask].T
            self._ignored = np.linalg.qr(self._solve(templates, "N")).Q

    def whiten(self, columns: Array) -> Array:
        """A times `(field × kept cell, column)`."""
        whitened = self._solve(columns, "N")
        if self._ignored.size:
            whitened -= self._ignored @ (self._ignored.T @ whitened)
        return whitened

    def weigh(self, whitened: Array) -> Array:
        """Aᵀ times the output of `whiten`, or times any mixture of its columns."""
        return self._solve(whitened, "T")

    @property
    def dimensions(self) -> int:
        """How many independent numbers `whiten` leaves."""
        return len(self._ignored) - int(self._ignored.shape[1])

    def through(self, filters: Array, *, adjustable: bool = False) -> Array:
        """The covariance of the true noise, with no floor, after `(cell, filter)` filters.

        With `adjustable`, only that of the noise which a noise level multiplies.
        """
        scaled = np.sqrt(self.adjustable if adjustable else self.variance)[:, None] * filters
        covariance: Array = scaled.T @ scaled
        if self.dense is not None:
            covariance += filters.T @ (self.dense @ filters)
        return covariance

    def whitened_levels(self) -> tuple[float, float, float]:
        """The mean variance that `whiten` leaves of the true noise and of its adjustable part,
        and the greater of their rms spreads over directions. They come from random probes.
        """
        probes = np.random.default_rng(0).choice([-1.0, 1.0], (len(self.variance), PROBES))
        filters = self._solve(probes, "T")
        shared = 0 if self.dense is None else self.dense @ filters
        means, spreads = [], []
        for variance in (self.variance, self.adjustable):
            passed = self._solve(variance[:, None] * filters + shared, "N")
            means.append(float(np.mean(probes * passed)))
            spreads.append(float(np.std(passed - means[-1] * probes)))
        return means[0], means[1], max(spreads)

    def _factorise(self) -> Array:
        if self.dense is None:
            sigma: Array = np.sqrt(self.variance + self.floor)
            return sigma
        total = self.dense + np.diag(self.variance + self.floor)
        root: Array = cholesky(total.T, lower=True, overwrite_a=True, check_finite=False)
        return root

    def _solve(self, columns: Array, transpose: str) -> Array:
        if self._root.ndim == 1:
            return columns / self._root[:, None]
        solved: Array = solve_triangular(
            self._root, columns, transpose, lower=True, check_finite=False
        )
        return solved
