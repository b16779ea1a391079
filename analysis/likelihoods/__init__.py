"""Likelihoods of Gaussian skies, one a file, each for many maps and many models at once."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import numpy as np

from cmbforge.simulations.conventions import Array

TOLERATED_LOSS = 0.01  # of the Fisher information, with no caveat

LogLikelihood = Callable[[Array], Array]
"""From `(sample, statistic)` to ln L at fixed points, `(sample, point)`, up to a constant a map."""


class Sampled(Protocol):
    """What a sampler needs of a likelihood."""

    @property
    def best_fit(self) -> bool:
        """Whether its estimate is the posterior's peak, and not its mean."""

    def at(self, points: Array) -> LogLikelihood:
        """Fix the parameters: `(point, parameter)`, or `(sample, point, parameter)`."""


@runtime_checkable
class Expandable(Sampled, Protocol):
    """A likelihood that knows its own slope and curvature."""

    def expansion(self, statistics: Array, points: Array) -> tuple[Array, Array]:
        """The score `(sample, parameter)` and the Fisher matrix of each map, at a point of its own.

        The derivatives are with respect to the fractions of the `UnitCube`.
        """


class Likelihood(Sampled, Protocol):
    """The chance of a map, given the estimated parameters and the nuisances that it keeps."""

    @property
    def capacity(self) -> int | None:
        """The most maps that it can afford, or None for any number."""

    @property
    def caveat(self) -> str | None:
        """What it gets wrong or leaves out of these maps, as a sentence, or None if it is exact."""

    @property
    def valid(self) -> bool:
        """Whether its error bars can be relied on. They may be wider than the maps allow."""

    def measure(self, maps: Array) -> Array:
        """The little that must be kept of each map, `(sample, ...)`."""

    def statistics(self, measurements: Array) -> Array:
        """The numbers that the likelihood depends on, `(sample, statistic)`."""


def contract(statistics: Array, weights: Array) -> Array:
    """Sum `(sample, statistic)` with weights `(point, statistic)`, shared or one set a sample."""
    if weights.ndim == 2:
        shared: Array = statistics @ weights.T
        return shared
    paired: Array = (weights @ statistics[..., np.newaxis])[..., 0]
    return paired
