"""Noise with an angular spectrum, such as the large-scale excess that 1/f drifts leave."""

from dataclasses import dataclass

import numpy as np

from cmbforge.simulations.conventions import Array, Split, multipoles, nside_of
from cmbforge.simulations.harmonics import draw_coefficients
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.sphere.coupling import synthesis_matrix
from cmbforge.simulations.sphere.transform import synthesise


@dataclass(frozen=True)
class ColouredNoise(Noise):
    """An isotropic Gaussian field, scaled in each cell by the root of `relative_variance`."""

    spectrum: Array
    """N_ℓ of the harmonic fields, `(field, lmax + 1)`."""
    relative_variance: Array
    """`(cell,)`."""

    def draw(self, split: Split, samples: Array, *, rng: np.random.Generator) -> Array:
        covariance = self.spectrum.T[..., None] * np.eye(len(self.spectrum))
        batch = np.broadcast_to(covariance, (len(samples), *covariance.shape))
        noise = synthesise(draw_coefficients(batch, rng=rng), nside_of(self.relative_variance))
        noise *= np.sqrt(self.relative_variance, dtype=np.float32)
        return noise

    def covariance(self, mask: Array) -> Array:
        field_count, lmax = len(self.spectrum), self.spectrum.shape[1] - 1
        root = synthesis_matrix(nside_of(mask), lmax, field_count, mask)
        root *= np.sqrt(self.spectrum[:, multipoles(lmax)]).ravel()
        root *= np.sqrt(np.tile(self.relative_variance[mask], field_count))[:, None]
        covariance: Array = root @ root.T
        return covariance

    def sketch(self) -> tuple[float, Array]:
        return 0.0, self.spectrum * self.relative_variance.mean()

    @property
    def pattern(self) -> Array:
        return self.relative_variance

    @property
    def isotropic(self) -> bool:
        return bool(np.ptp(self.relative_variance) == 0)


def knee_spectrum(white_level: Array, knee: float, slope: float, lmax: int) -> Array:
    """The excess N (knee / ℓ)^slope over white noise of spectrum N, `(field, lmax + 1)`."""
    ell = np.arange(lmax + 1)
    excess: Array = white_level[:, None] * (knee / np.maximum(ell, 1)) ** slope * (ell > 0)
    return excess
