"""A region made of several ellipsoids, for features whose scatter differs from sky to sky."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmbforge.analysis.typicality.envelopes import Ellipsoid, tail_threshold
from cmbforge.simulations.conventions import Array

MOST_PARTS = 6
SAMPLES_PER_FEATURE = 20  # for each part
ROUNDS = 5


@dataclass(frozen=True)
class Mixture:
    """A sky's distance is that from the nearest ellipsoid."""

    centres: Array
    """`(part, feature)`."""
    whitenings: Array
    """`(part, feature, feature)`."""
    threshold: Array

    @classmethod
    def fit(cls, fitted: Array, order: Array, held_out: Array, false_alarm_rate: float) -> Self:
        """As `Envelope.fit`. The parts start as equal shares of `order`, `(sample,)`.

        Each sample then moves to the Gaussian that explains it best.
        """
        count, features = fitted.shape
        parts = min(max(count // (SAMPLES_PER_FEATURE * features), 1), MOST_PARTS)
        labels = order.argsort().argsort() * parts // count
        for _ in range(ROUNDS if parts > 1 else 1):
            groups = [fitted[labels == label] for label in np.unique(labels)]
            groups = [own for own in groups if len(own) >= min(3 * features, count)]
            centres = np.stack([own.mean(axis=0) for own in groups])
            whitenings = np.stack([Ellipsoid.whiten(own - own.mean(axis=0)) for own in groups])
            shape = cls(centres, whitenings, np.zeros(()))
            volumes = -2 * np.log(whitenings.diagonal(0, 1, 2)).sum(axis=1)
            labels = np.argmin(shape._each(fitted) ** 2 + volumes[:, None], axis=0)
        threshold = tail_threshold(shape.distances(held_out), false_alarm_rate)
        return replace(shape, threshold=np.array(threshold))

    def distances(self, features: Array) -> Array:
        """Of `(sample, feature)`, as `(sample,)`."""
        return np.asarray(self._each(features).min(axis=0))

    def strangest(self, features: Array) -> tuple[int, float]:
        """Which of one sky's features is furthest from what the others lead one to expect, and by
        how many σ."""
        part = self._each(features[None]).argmin()
        unread = np.zeros(())
        nearest = Ellipsoid(self.centres[part], self.whitenings[part], unread, unread, unread)
        worst = nearest.strangest(features)
        return worst, float(nearest.pulls(features)[worst])

    def _each(self, features: Array) -> Array:
        pairs = zip(self.centres, self.whitenings, strict=True)
        return np.stack([np.linalg.norm((features - mean) @ own, axis=1) for mean, own in pairs])
