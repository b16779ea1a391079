"""The spectra of a Gaussian sky over its prior, and the algebra of their small matrices."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cmbforge.analysis.gaussian.nuisances import FACTORS, varying
from cmbforge.analysis.unit_cube import UnitCube, spread
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Channel
from cmbforge.simulations.polarisation import turned_spectra
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.skies import HasSpectra

STEP = 1e-4  # of the prior's width, for derivatives


@dataclass(frozen=True)
class SkySpectra:
    """A sky's spectra as a function of all the unknowns, which `priors` lists."""

    sky: HasSpectra
    estimated: Priors
    nuisances: Priors = field(default_factory=Priors)
    """Of the sky."""
    channel: Channel | None = None
    """The only one, if its `nuisances` are unknowns too. Away from the centres of their priors,
    its gain and its beam count as a change in the sky, as does all of its angle. Its noise level
    is the last unknown."""

    def __call__(self, points: Array) -> Array:
        """From `(..., unknown)` to `(..., ℓ, field, field)`."""
        values = self.priors.named(points.reshape(-1, points.shape[-1]))
        count = points[..., 0].size
        fixed = {name: np.full(count, prior.bounds[0]) for name, prior in self.nuisances.items()}
        spectra = self.sky.spectra(fixed | {n: values[n] for n in values if n not in self.factors})
        spectra = np.broadcast_to(spectra, (count, *spectra.shape[1:])).astype(float, copy=False)
        if "gain" in self.factors:
            spectra = spectra * (values["gain"][:, None, None, None] / self._centres["gain"]) ** 2
        if self.channel and "beam_width" in self.factors:
            change = self.channel.beam_change(values["beam_width"])
            change = (change / self.channel.beam_change(self._centres["beam_width"])).mT
            spectra = spectra * change[..., None] * change[..., None, :]
        if "angle" in self.factors:
            spectra = turned_spectra(spectra, values["angle"])
        return spectra.reshape(*points.shape[:-1], *spectra.shape[1:])

    @cached_property
    def factors(self) -> Priors:
        """Those of the channel that vary."""
        priors = varying(self.channel.nuisances if self.channel else Priors())
        return Priors({factor: priors[factor] for factor in FACTORS if factor in priors})

    @cached_property
    def priors(self) -> Priors:
        """Of the unknowns: the estimated parameters, the sky's nuisances, and the factors."""
        return self.estimated | varying(self.nuisances) | self.factors

    @cached_property
    def cube(self) -> UnitCube:
        """Of `priors`."""
        return UnitCube(self.priors)

    @cached_property
    def probes(self) -> Array:
        """A few points that stand for the whole prior, `(point, unknown)`."""
        return spread(self.priors, 64)

    @cached_property
    def mean_power(self) -> Array:
        """The auto-spectra averaged over the prior, `(ℓ, field)`."""
        power: Array = np.einsum("plff->lf", self(self.probes)) / len(self.probes)
        return power

    @property
    def is_chiral(self) -> bool:
        """Whether B is correlated with another field anywhere in the prior."""
        spectra = self(self.probes)
        return bool(spectra[..., -1, :-1].any())

    @property
    def noise_varies(self) -> bool:
        """Whether the noise level is an unknown."""
        return "noise_level" in self.factors

    def derivatives(self, point: Array) -> Array:
        """∂C_ℓ/∂θ at one point, `(unknown, ℓ, field, field)`."""
        steps = STEP * self.cube.stretch(point)
        change = self(point + np.diag(steps)) - self(point - np.diag(steps))
        slopes: Array = change / (2 * steps[:, None, None, None])
        return slopes

    def noise_excess(self, points: Array) -> Array:
        """The share by which the noise's variance exceeds that at its centre, `(...)`."""
        if not self.noise_varies:
            return np.zeros(points.shape[:-1])
        excess: Array = (points[..., -1] / self._centres["noise_level"]) ** 2 - 1
        return excess

    def noise_slopes(self, point: Array) -> Array:
        """The derivatives of `noise_excess` at one point, `(unknown,)`."""
        slopes = np.zeros(len(point))
        if self.noise_varies:
            slopes[-1] = 2 * point[-1] / self._centres["noise_level"] ** 2
        return slopes

    def without_nuisances(self, information: Array) -> Array:
        """From the Fisher matrix of the unknowns to that of the estimated parameters."""
        return marginalised(information, self.cube.information[len(self.estimated) :])

    def loss(self, used: Array, whole: Array) -> float:
        """The share of the information that one Fisher matrix of the estimated parameters lacks
        beside another, with the priors, for the parameter that suffers most.
        """
        prior = self.cube.information[: len(used)]
        return float(1 - np.min((used.diagonal() + prior) / (whole.diagonal() + prior)))

    @cached_property
    def _centres(self) -> dict[str, Array]:
        return self.factors.named(self.factors.centre)


def marginalised(information: Array, priors: Array) -> Array:
    """A Fisher matrix with its last parameters summed out, whose priors add this information."""
    count = len(information) - len(priors)
    scale = priors**-0.5
    shared = scale[:, None] * information[count:, :count]
    own = information[count:, count:] * np.outer(scale, scale) + np.eye(len(priors))
    marginal: Array = information[:count, :count] - shared.T @ np.linalg.solve(own, shared)
    return marginal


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
