"""Mixtures of a map's values that hold no signal, and so measure the noise level."""

from dataclasses import dataclass

import numpy as np

from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.simulations.conventions import Array


@dataclass(frozen=True)
class SpareModes:
    """Groups of independent Gaussian numbers with one variance each. The arrays are `(group,)`."""

    counts: Array
    variance: Array
    """At the centre of the noise level's prior."""
    adjustable: Array
    """The part of it that the noise level multiplies."""

    def terms(self, spectra: SkySpectra, points: Array) -> tuple[Array, Array]:
        """The inverse variances, `(..., group)`, and ln det C, `(...)`."""
        variance = self.variance + spectra.noise_excess(points)[..., None] * self.adjustable
        return 1 / variance, np.log(variance) @ self.counts

    def information(self, spectra: SkySpectra, point: Array) -> Array:
        """Their Fisher matrix at one point, `(unknown, unknown)`."""
        change = self.adjustable * self.terms(spectra, point)[0]
        slopes = spectra.noise_slopes(point)
        matrix: Array = np.outer(slopes, slopes) * (self.counts @ change**2) / 2
        return matrix
