"""The coordinates in which parameters are learned."""

import math

import numpy as np
from torch import Tensor

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Prior, Priors

BOUND = math.sqrt(3)  # so that a uniform prior has a variance of 1


class Axis:
    """Runs from −BOUND to BOUND across one prior's range, evenly in the parameter or its logarithm.

    It does not follow the prior's shape, in whose cumulative coordinate a likelihood would level
    off toward the tails.
    """

    def __init__(self, prior: Prior) -> None:
        self.prior = prior
        low, high = self._even(np.array(prior.bounds, dtype=float))
        self._middle, self._unit = low + (high - low) / 2, (high - low) / (2 * BOUND)

    def standard(self, values: Array) -> Array:
        """From the parameter's own units."""
        standard: Array = (self._even(values) - self._middle) / self._unit
        return standard

    def own(self, standard: Array) -> Array:
        """To the parameter's own units."""
        even: Array = self._middle + self._unit * standard
        return np.exp(even) if self.prior.logarithmic else even

    def log_slope(self, values: Array) -> Array:
        """The logarithm of the derivative of `standard`."""
        stretch = values if self.prior.logarithmic else np.ones_like(values)
        slope: Array = -np.log(self._unit * stretch)
        return slope

    def _even(self, values: Array) -> Array:
        return np.log(values) if self.prior.logarithmic else values


class Coordinates:
    """An `Axis` for each parameter. Points are `(..., parameter)`."""

    def __init__(self, priors: Priors) -> None:
        self.axes = [Axis(prior) for prior in priors.values()]

    def standard(self, points: Array) -> Array:
        """From the parameters' own units."""
        return np.stack([axis.standard(points[..., n]) for n, axis in enumerate(self.axes)], -1)

    def own(self, standard: Tensor) -> Array:
        """To the parameters' own units."""
        points = standard.cpu().numpy()
        return np.stack([axis.own(points[..., n]) for n, axis in enumerate(self.axes)], -1)


def percent_of_range(points: Tensor, truth: Tensor) -> Tensor:
    """The mean absolute error of each standardised point, in percent of the priors' ranges."""
    return 100 * (points - truth).abs().mean(1) / (2 * BOUND)
