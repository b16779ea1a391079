"""The spectra of a Gaussian sky over its prior, and the algebra of their small matrices."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.stats import qmc

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.skies import GaussianSky

STEP = 1e-4  # of the prior's width, for derivatives


@dataclass(frozen=True)
class SkySpectra:
    sky: GaussianSky
    priors: Priors

    def __call__(self, points: Array) -> Array:
        """From `(..., parameter)` to `(..., ℓ, field, field)`."""
        spectra = self.sky.spectra(self.priors.named(points.reshape(-1, points.shape[-1])))
        spectra = np.broadcast_to(spectra, (points[..., 0].size, *spectra.shape[1:]))
        return np.asarray(spectra, np.float64).reshape(*points.shape[:-1], *spectra.shape[1:])

    @cached_property
    def probes(self) -> Array:
        """A few points that stand for the whole prior, `(point, parameter)`."""
        return spread(self.priors, 64)

    @cached_property
    def mean_power(self) -> Array:
        """The auto-spectra averaged over the prior, `(ℓ, field)`."""
        power: Array = np.einsum("plff->lf", self(self.probes)) / len(self.probes)
        return power

    @property
    def prior_information(self) -> Array:
        """The inverse variance of each parameter's prior, `(parameter,)`."""
        information: Array = 12 / (self.priors.high - self.priors.low) ** 2
        return information

    def derivatives(self, point: Array) -> Array:
        """∂C_ℓ/∂θ at one point, `(parameter, ℓ, field, field)`."""
        steps = STEP * (self.priors.high - self.priors.low)
        change = self(point + np.diag(steps)) - self(point - np.diag(steps))
        slopes: Array = change / (2 * steps[:, None, None, None])
        return slopes


def spread(priors: Priors, count: int) -> Array:
    """`count` points, a power of two, that fill the prior evenly and avoid its edges."""
    fractions = qmc.Sobol(len(priors.names), scramble=False).random(count) + 0.5 / count
    points: Array = priors.low + fractions * (priors.high - priors.low)
    return points


def invert(matrices: Array) -> tuple[Array, Array]:
    """The inverses and log-determinants of positive definite `(..., field, field)`.

    Gauss-Jordan elimination across the batch is several times faster than LAPACK at this size.
    """
    work = np.moveaxis(matrices, (-2, -1), (0, 1)).copy()
    determinant = np.ones(matrices.shape[:-2])
    for row in range(len(work)):
        pivot = work[row, row].copy()
        determinant *= pivot
        work[row, row] = 1
        work[row] /= pivot
        for other in range(len(work)):
            if other != row:
                factor = work[other, row].copy()
                work[other, row] = 0
                work[other] -= factor * work[row]
    return np.moveaxis(work, (0, 1), (-2, -1)), np.log(determinant)
