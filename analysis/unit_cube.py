"""The range of some priors as the unit cube, on which grids, chains and bounds are laid out."""

from functools import cached_property

import numpy as np
import scipy

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors

EDGES = np.linspace(0, 1, 2**14 + 1)  # of the cells in which each prior is tabulated
CENTRES = (EDGES[1:] + EDGES[:-1]) / 2
LEAST_MASS = 1e-300


class UnitCube:
    """Each axis is even in its parameter's coordinate: the value, or for a `Prior.logarithmic`
    its logarithm. Places in the cube are called fractions. The last axis is the parameter.
    """

    def __init__(self, priors: Priors) -> None:
        self.priors = priors
        self.logarithmic = np.array([prior.logarithmic for prior in priors.values()], bool)
        self.low = self.coordinates(priors.low)
        self.width = self.coordinates(priors.high) - self.low

    def coordinates(self, points: Array) -> Array:
        """The values, or their logarithms."""
        return np.log(points, out=np.array(points, float), where=self.logarithmic)

    def points(self, fractions: Array) -> Array:
        """From fractions to the parameters' own units."""
        points: Array = self.low + self.width * fractions
        return np.exp(points, out=points, where=self.logarithmic)

    def fractions(self, points: Array) -> Array:
        """The inverse of `points`."""
        fractions: Array = (self.coordinates(points) - self.low) / self.width
        return fractions

    def stretch(self, points: Array) -> Array:
        """The derivative of each parameter with respect to its fraction."""
        stretch: Array = self.width * np.where(self.logarithmic, points, 1)
        return stretch

    @cached_property
    def shares(self) -> Array:
        """How much of each prior lies below each of `EDGES`, `(parameter, edge)`."""
        columns = zip(self.priors.values(), self.points(EDGES[:, None]).T, strict=True)
        return np.reshape([prior.share_below(at) for prior, at in columns], (-1, len(EDGES)))

    @cached_property
    def is_flat(self) -> Array:
        """Which priors are even along their axis, as the uniform and the log-uniform are."""
        flat: Array = np.abs(self.shares - EDGES).max(axis=1) < 1e-6
        return flat

    @cached_property
    def variance(self) -> Array:
        """Of each prior's fraction, `(parameter,)`."""
        masses = np.diff(self.shares)
        variance: Array = np.sum(masses * (CENTRES - (masses @ CENTRES)[:, None]) ** 2, axis=1)
        return np.where(self.is_flat, 1 / 12, variance)

    @property
    def information(self) -> Array:
        """The inverse variance of each prior in its parameter's units, at its centre."""
        information: Array = 1 / (self.variance * self.stretch(self.priors.centre) ** 2)
        return information

    def log_density(self, fractions: Array) -> Array:
        """The logarithm of each prior's density along its axis, in the shape of `fractions`."""
        values = np.zeros(fractions.shape)
        for axis in np.flatnonzero(~self.is_flat):
            values[..., axis] = np.interp(fractions[..., axis], CENTRES, self._log_densities[axis])
        return values

    def log_masses(self, edges: Array) -> Array:
        """Of each prior between `(sample, edge, parameter)`, up to a constant for equal cells."""
        values = np.zeros(edges[:, 1:].shape)
        for axis in np.flatnonzero(~self.is_flat):
            masses = np.diff(np.interp(edges[..., axis], EDGES, self.shares[axis]))
            values[..., axis] = np.log(masses.clip(LEAST_MASS))
        return values

    @cached_property
    def _log_densities(self) -> Array:
        logarithms: Array = np.log(np.diff(self.shares).clip(LEAST_MASS) * len(CENTRES))
        return logarithms


def spread(priors: Priors, count: int) -> Array:
    """`count` points, a power of two, that fill the prior evenly and avoid its edges."""
    points = scipy.stats.qmc.Sobol(len(priors), scramble=False).random(count)
    return priors.quantile(points + 0.5 / count)
