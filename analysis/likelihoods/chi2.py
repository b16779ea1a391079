"""A χ² fit to the measured spectra (Krachmalnicoff & Tomasi 2019, Eq. 5 to 8)."""

from dataclasses import dataclass

import numpy as np

from cmbforge.analysis.gaussian.full_sky import FullSky
from cmbforge.analysis.likelihoods import LogLikelihood, contract
from cmbforge.analysis.likelihoods.harmonic import affordable_maps
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.harmonics import cross_spectra


@dataclass(frozen=True)
class Chi2Likelihood:
    """−2 ln L = Σ_ℓ (2ℓ + 1) (Ĉ_ℓ − C_ℓ)² / 2 C_ℓ²  over the auto-spectra, noise included.

    The variance comes from the model being tried, which favours models with more power. As in
    the paper, the estimate is the best fit.
    """

    model: FullSky
    best_fit = True
    valid = False
    caveat = "It takes each measured C_ℓ as Gaussian, which biases it at low ℓ."

    @property
    def capacity(self) -> int:
        """As `Likelihood.capacity`."""
        return affordable_maps(self.model)

    def measure(self, maps: Array) -> Array:
        """The auto-spectra of each map."""
        return self._autos(cross_spectra(self.model.measure(maps)))

    def statistics(self, measurements: Array) -> Array:
        """Their squares, and themselves."""
        return np.hstack([measurements**2, measurements])

    def at(self, points: Array) -> LogLikelihood:
        """As `Likelihood.at`."""
        power = self._autos(self.model.covariance(points))
        modes = self.model.modes[np.nonzero(self.model.kept)[0]]
        weights = np.concatenate([-modes / (4 * power**2), modes / (2 * power)], axis=-1)
        return lambda statistics: contract(statistics, weights)

    def _autos(self, spectra: Array) -> Array:
        autos: Array = np.diagonal(spectra, axis1=-2, axis2=-1)[..., self.model.kept]
        return autos
