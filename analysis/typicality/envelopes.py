"""Regions that the features of nearly all training maps lie in."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array

SPREAD_FLOOR = 0.005  # in a logarithm: no map is refused for a difference of half a percent


@dataclass(frozen=True)
class Envelope(ABC):
    """A centre, a measure of distance from it, and the distance at which a map is refused."""

    centre: Array
    whitening: Array
    """Takes features, less `centre`, to ones of unit variance."""
    threshold: Array
    """The largest distance from the centre that passes."""
    low: Array
    high: Array
    """The range of each feature that holds 99.8% of the training maps."""

    @classmethod
    def fit(cls, fitted: Array, held_out: Array, false_alarm_rate: float) -> Self:
        """From two sets of features, each `(sample, feature)`.

        The threshold comes from other maps than the centre and the spread, so the false-alarm
        rate holds however non-Gaussian the features are.
        """
        centre = fitted.mean(axis=0)
        low, high = np.quantile(np.concatenate([fitted, held_out]), [0.001, 0.999], axis=0)
        shape = cls(centre, cls.whiten(fitted - centre), np.zeros(()), low, high)
        threshold = tail_threshold(shape.distances(held_out), false_alarm_rate)
        return replace(shape, threshold=np.array(threshold))

    @staticmethod
    @abstractmethod
    def whiten(deviations: Array) -> Array:
        """The whitening for these deviations from the centre, `(sample, feature)`."""

    @abstractmethod
    def distances(self, features: Array) -> Array:
        """Of `(sample, feature)` from the centre, `(sample,)`."""

    @abstractmethod
    def pulls(self, features: Array) -> Array:
        """By how many σ each of one map's features is off."""

    def strangest(self, features: Array) -> int:
        """Which of one map's features has the largest pull."""
        return int(np.argmax(np.abs(self.pulls(features))))


class Ellipsoid(Envelope):
    """The Mahalanobis distance, for a fault of any shape in a few dozen features."""

    @staticmethod
    def whiten(deviations: Array) -> Array:
        """The inverse root of the covariance, `(feature, feature)`."""
        count, features = deviations.shape
        covariance = deviations.T @ deviations / count
        # With few maps the correlations are mostly noise, and are shrunk away.
        ridge = np.diag(covariance) * (features / count) ** 2 + SPREAD_FLOOR**2
        whitening: Array = np.linalg.inv(np.linalg.cholesky(covariance + np.diag(ridge))).T
        return whitening

    def distances(self, features: Array) -> Array:
        """The length of each whitened deviation, `(sample,)`."""
        distances: Array = np.linalg.norm((features - self.centre) @ self.whitening, axis=1)
        return distances

    def pulls(self, features: Array) -> Array:
        """Each against what the other features lead one to expect."""
        scores = self.whitening @ ((features - self.centre) @ self.whitening)
        pulls: Array = scores / np.linalg.norm(self.whitening, axis=1)
        return pulls


class Box(Envelope):
    """The largest single deviation, for features that each aim at one fault."""

    @staticmethod
    def whiten(deviations: Array) -> Array:
        """One over each feature's spread, `(feature,)`."""
        inverse: Array = 1 / np.sqrt(np.mean(deviations**2, axis=0) + (SPREAD_FLOOR / 5) ** 2)
        return inverse

    def distances(self, features: Array) -> Array:
        """The largest pull of each map, `(sample,)`."""
        distances: Array = np.abs(self.pulls(features)).max(axis=1)
        return distances

    def pulls(self, features: Array) -> Array:
        """Each feature by itself, in units of its spread."""
        pulls: Array = (features - self.centre) * self.whitening
        return pulls


def tail_threshold(distances: Array, rate: float) -> float:
    """The distance that is passed at `rate`, from an exponential fit to the largest ones."""
    if len(distances) < 2:
        return 0.0  # with nothing to go by, no map is vouched for
    count = min(max(len(distances) // 100, 20), len(distances) // 2)
    start, *tail = np.sort(distances)[-count - 1 :]
    share = count / len(distances)
    return float(start + (np.mean(tail) - start) * np.log(share / rate))
