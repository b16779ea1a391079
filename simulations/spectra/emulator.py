"""Spectra anywhere in a prior, from a polynomial that was fitted to a Boltzmann code."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.spectra.polynomials import basis

SpectraAt = Callable[[dict[str, float]], Array]
Mapper = Callable[[SpectraAt, list[dict[str, float]]], Iterable[Array]]

_R_OFFSET = 0.25  # of r's range, where its coordinate is -1. Stored tables depend on it
_REIONISATION_POWERS = {"ombh2": -0.92, "omch2": 0.42}  # (1 + z)^(3/2) ∝ τ √(Ω_m h²) / (Ω_b h²)


@dataclass(frozen=True)
class SpectrumEmulator:
    """A polynomial in the parameters for ln TT, ln EE, ln BB and artanh of the TE correlation.

    So every spectrum is smooth and positive semi-definite. A fit gives one such surface. With a
    prior on r, the tables of releases up to 0.3 have two, which are mixed linearly in r.
    """

    names: tuple[str, ...]
    bounds: Array  # (parameter, 2)
    terms: Array  # (term, parameter)
    coefficients: Array  # (term, surface, ℓ, 4)
    present: Array  # (surface, ℓ, field), false where the spectrum is exactly zero

    def __call__(self, values: Mapping[str, Array]) -> Array:
        """Spectra `(n, lmax + 1, 3, 3)` at `n` values of each parameter, inside the bounds.

        Other names in `values` only set `n`, which is 1 if there are none. It is read-only.
        """
        count = max((np.size(value) for value in values.values()), default=1)
        points = np.empty((count if self.names else 1, len(self.names)))
        weights = self.present
        for column, (name, (low, high)) in enumerate(zip(self.names, self.bounds, strict=True)):
            points[:, column] = values[name]
            fraction = (points[:, column] - low) / (high - low)
            # A little room, for rounding and for finite differences at an edge.
            if not np.all(np.abs(fraction - 0.5) <= 0.52):
                raise InputError(
                    f"The spectra are known for {name} in [{low:g}, {high:g}] only: "
                    "widen the prior to go beyond it."
                )
            if name == "r" and len(self.present) == 2:
                shares = np.stack([1 - fraction, fraction], axis=1).clip(min=0)
                weights = self.present * shares[:, :, None, None]

        polynomials = basis(self.terms, Chart(self.names, self.bounds).coordinates(points))
        surfaces = decode(np.tensordot(polynomials, self.coefficients, axes=1), weights)
        spectra = sum(surfaces.swapaxes(0, 1)[1:], start=surfaces[:, 0])
        return np.broadcast_to(spectra, (count, *spectra.shape[1:]))

    def arrays(self) -> dict[str, Array]:
        """All but the names, for `from_arrays`."""
        return {name: value for name, value in vars(self).items() if name != "names"}

    @classmethod
    def from_arrays(cls, names: Iterable[str], arrays: Mapping[str, Array]) -> Self:
        """The inverse of `arrays`. `names` are in the order of the bounds that were fitted."""
        return cls(tuple(names), **{name: np.asarray(value) for name, value in arrays.items()})


def encode(spectra: Array) -> tuple[Array, Array]:
    """What the polynomial follows, `(point, ℓ, 4)`, and the `(ℓ, field)` that always have power."""
    power = spectra.diagonal(axis1=-2, axis2=-1)
    present = np.all(power > 0, axis=0)
    power = np.where(present, power, 1.0)
    correlation = spectra[..., 0, 1] / np.sqrt(power[..., 0] * power[..., 1])
    angle = np.arctanh(correlation.clip(-1 + 1e-12, 1 - 1e-12))
    return np.concatenate([np.log(power), angle[..., None]], axis=-1), present


def decode(encoded: Array, weights: Array) -> Array:
    """The inverse of `encode`, `(..., ℓ, 3, 3)`, with each field's power times its weight."""
    spectra = np.zeros((*encoded.shape[:-1], 3, 3))
    for field in range(3):
        spectra[..., field, field] = np.exp(encoded[..., field]) * weights[..., field]
    cross = np.tanh(encoded[..., 3]) * np.sqrt(spectra[..., 0, 0] * spectra[..., 1, 1])
    spectra[..., 0, 1] = spectra[..., 1, 0] = cross
    return spectra


class Chart:
    """Coordinates in about [-1, 1] for a prior, in which the spectra are nearly separable.

    The wiggles of the reionisation bump move with √(1 + z) at reionisation, which the densities
    change as well as τ. So that, to within a factor, takes the place of τ.
    """

    def __init__(self, names: Sequence[str], bounds: Array) -> None:
        self._is_tau = np.array([name == "tau" for name in names], dtype=bool)
        self._is_r = np.array([name == "r" for name in names], dtype=bool)
        self._powers = np.array([_REIONISATION_POWERS.get(name, 0.0) for name in names])
        corners = self._warp(np.array(list(product(*bounds))))
        self._low, self._high = corners.min(axis=0), corners.max(axis=0)

    def coordinates(self, values: Array) -> Array:
        """Of the parameters' values, `(point, parameter)`."""
        low = self._low + self._is_r * _R_OFFSET * (self._high - self._low)
        coordinates: Array = 2 * (self._warp(values) - low) / (self._high - low) - 1
        return coordinates

    def values(self, fractions: Array) -> Array:
        """The values that far across the chart, `(point, parameter)`. τ may be beyond its prior."""
        warped = (1 - fractions) * self._low + fractions * self._high
        values: Array = np.where(self._is_tau, warped**3 / self._densities(warped), warped)
        return values

    def _warp(self, values: Array) -> Array:
        return np.where(self._is_tau, np.cbrt(values * self._densities(values)), values)

    def _densities(self, values: Array) -> Array:
        factor: Array = np.prod(values**self._powers, axis=1, keepdims=True)
        return factor
