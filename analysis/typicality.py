"""Whether a map is like those that a network was trained on.

A network answers confidently whatever it is shown. So each map is first reduced to its power in a
few bands and the height of its brightest cell, and compared with the training maps by Mahalanobis
distance. The threshold comes from other training maps than the mean and covariance, so the
false-alarm rate holds however non-Gaussian the features are.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array, Fields, nside_of
from cmbforge.simulations.transform import adjoint

FALSE_ALARM_RATE = 1e-3
BANDS = 12
POWER_FLOOR = 1e-8  # of a map's strongest band, so that rounding is not compared
SPREAD_FLOOR = 0.005  # in the logarithm: no map is refused for a difference of half a percent


@dataclass(frozen=True)
class Typicality:
    centre: Array
    whitening: Array
    """Takes features, less `centre`, to uncorrelated ones of unit variance."""
    threshold: Array
    low: Array
    high: Array
    """The range of each feature that holds 99.8% of the training maps."""

    @classmethod
    def fit(cls, batches: Iterable[Array], fields: Fields) -> Self:
        """From a few thousand training maps. Fewer give a rougher false-alarm rate."""
        features = np.concatenate([measure(maps, fields) for maps in batches])
        features = features.reshape(len(features), -1)
        fitted, held_out = features[::3], np.delete(features, np.s_[::3], axis=0)
        centre = fitted.mean(axis=0)
        covariance = (fitted - centre).T @ (fitted - centre) / len(fitted)
        # With few maps the correlations are mostly noise, and are shrunk away.
        ridge = np.diag(covariance) * (len(centre) / len(fitted)) ** 2 + SPREAD_FLOOR**2
        whitening = np.linalg.inv(np.linalg.cholesky(covariance + np.diag(ridge))).T
        distances = np.linalg.norm((held_out - centre) @ whitening, axis=1)
        low, high = np.quantile(features, [0.001, 0.999], axis=0)
        return cls(centre, whitening, np.array(_tail_threshold(distances)), low, high)

    def objections(self, maps: Array, fields: Fields) -> list[str | None]:
        """For each map, how it differs from the training maps, or None if it does not."""
        features = measure(maps, fields).reshape(len(maps), -1)
        with np.errstate(invalid="ignore"):  # an empty map has no logarithm, and is refused
            distances = np.linalg.norm((features - self.centre) @ self.whitening, axis=1)
        labels = _labels(fields, maps.shape[1] // len(fields), nside_of(maps))
        return [
            None if distance <= self.threshold else self._describe(row, labels)
            for row, distance in zip(features, distances, strict=True)
        ]

    def spectrum_band(self, field_count: int) -> tuple[Array, Array]:
        """The training maps' range of band powers, each `(field, band)`."""
        low, high = (
            np.exp(edge.reshape(field_count, -1)[:, :-1]) for edge in (self.low, self.high)
        )
        return low, high

    def _describe(self, features: Array, labels: list[str]) -> str:
        if not np.isfinite(features).all():
            return "one of its fields is zero or infinite on the kept sky"
        ratio = features - self.centre
        is_power = np.array(["power" in label for label in labels])
        if (features > self.high)[is_power].all() or (features < self.low)[is_power].all():
            factor = np.exp(np.median(ratio[is_power]) / 2)
            return f"it is {_times(factor)} a training map on all scales (is the unit right?)"
        excess = np.maximum(features - self.high, self.low - features)
        worst = int(np.argmax(excess / (self.high - self.low + SPREAD_FLOOR)))
        if excess[worst] <= 0:
            return "its spectrum has a shape that no training map has"
        return (
            f"its {labels[worst]} is {_times(np.exp(ratio[worst]))} the training maps' "
            "(foregrounds, or another noise level or beam?)"
        )


def band_edges(nside: int) -> Array:
    """The first multipole of each band, and one past the last."""
    return np.unique(np.geomspace(2, max(3 * nside, 3), BANDS + 1).round().astype(int))


def measure(maps: Array, fields: Fields) -> Array:
    """`(sample, channel × field, band + 1)`: ln of each pseudo-C_ℓ band, then ln(peak / rms)."""
    count, _, cells = maps.shape
    edges = band_edges(nside_of(maps))
    coefficients = adjoint(maps.reshape(-1, len(fields), cells), edges[-1] - 1)
    squares = np.square(coefficients, dtype=float).reshape(*maps.shape[:2], -1)
    power = np.add.reduceat(squares, edges[:-1] ** 2, axis=-1) / np.diff(edges**2)
    power *= (4 * np.pi / cells) ** 2
    power += POWER_FLOOR * power.max(axis=(1, 2), keepdims=True)
    with np.errstate(all="ignore"):
        peak = np.abs(maps).max(axis=-1) / np.sqrt(np.square(maps).mean(axis=-1, dtype=float))
        features: Array = np.log(np.concatenate([power, peak[..., None]], axis=-1))
    return features.reshape(count, maps.shape[1], -1)


def _tail_threshold(distances: Array) -> float:
    """The distance passed at `FALSE_ALARM_RATE`, from an exponential fit to the largest ones."""
    if len(distances) < 2:
        return 0.0  # with nothing to go by, no map is vouched for
    count = min(max(len(distances) // 100, 20), len(distances) // 2)
    start, *tail = np.sort(distances)[-count - 1 :]
    share = count / len(distances)
    return float(start + (np.mean(tail) - start) * np.log(share / FALSE_ALARM_RATE))


def _labels(fields: Fields, channels: int, nside: int) -> list[str]:
    edges = band_edges(nside)
    labels = []
    for channel in range(channels):
        where = f" in channel {channel + 1}" if channels > 1 else ""
        for stokes, harmonic in zip(fields, HARMONIC_FIELDS[fields], strict=True):
            for first, last in zip(edges[:-1], edges[1:] - 1, strict=True):
                span = f"{first} to {last}" if last > first else f"{first}"
                labels.append(f"{harmonic} power at ℓ = {span}{where}")
            labels.append(f"brightest {stokes} cell{where}, against its rms,")
    return labels


def _times(factor: float) -> str:
    return f"{float(f'{factor:.2g}'):,g} times"
