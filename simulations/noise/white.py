"""Noise that is independent from cell to cell."""

from dataclasses import dataclass

import numpy as np

from cmbforge.simulations.conventions import Array, Split, cell_count
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.sphere import lazy_healpy as hp
from cmbforge.simulations.sphere.masks import directions

ECLIPTIC_POLE_DEG = (96.384, 29.811)  # Galactic longitude and latitude


@dataclass(frozen=True)
class WhiteNoise(Noise):
    """Gaussian, with a variance that may differ from cell to cell."""

    variance: Array
    """µK² in each cell, `(field, cell)`."""

    def draw(self, split: Split, samples: Array, *, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((len(samples), *self.variance.shape), dtype=np.float32)
        noise *= np.sqrt(self.variance, dtype=np.float32)
        return noise

    def covariance(self, mask: Array) -> Array:
        return self.variance[:, mask].ravel()

    def sketch(self) -> tuple[Array, float]:
        return self.variance, 0.0

    @property
    def pattern(self) -> Array:
        return self.variance

    @property
    def least_variance(self) -> float:
        return float(self.variance.min())

    @property
    def isotropic(self) -> bool:
        polarisation = self.variance[len(self.variance) % 2 :]
        even = np.all(self.variance == self.variance[:, :1])
        return bool(even and np.all(polarisation == polarisation[:1]))


def cell_sigma(uk_arcmin: Array, nside: int) -> Array:
    """The noise in one cell, in µK, of a map whose depth is given in µK·arcmin."""
    sigma: Array = uk_arcmin / (np.degrees(np.sqrt(4 * np.pi / cell_count(nside))) * 60)
    return sigma


def scan_variance(nside: int, contrast: float) -> Array:
    """The relative variance left by scanning great circles through the ecliptic poles.

    Such a scan spends time as 1 / cos(ecliptic latitude), softened here so that the variance on
    the ecliptic is `contrast` times that at its poles. The mean inverse variance is 1.
    """
    if contrast == 1:
        return np.ones(cell_count(nside))
    sine = hp.ang2vec(*ECLIPTIC_POLE_DEG, lonlat=True) @ directions(nside)
    variance = np.sqrt(1 + (contrast**2 - 1) * (1 - sine**2))
    relative: Array = variance * np.mean(1 / variance)
    return relative
