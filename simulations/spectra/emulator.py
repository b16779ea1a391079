"""Spectra anywhere in a prior, interpolated from a few runs of a Boltzmann code."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
from scipy.linalg import hadamard

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.spectra import sparse_grid
from cmbforge.simulations.spectra.sparse_grid import Term

SpectraAt = Callable[[dict[str, float]], Array]
Mapper = Callable[[SpectraAt, list[dict[str, float]]], Iterable[Array]]

TOLERANCE = 0.005
MAX_RUNS = 600
_LOWEST_R_NODE = 0.25  # of r's range: nearer to its floor, the tensors are lost in rounding
_REIONISATION_POWERS = {"ombh2": -0.92, "omch2": 0.42}  # (1 + z)^(3/2) ∝ τ √(Ω_m h²) / (Ω_b h²)


@dataclass(frozen=True)
class SpectrumEmulator:
    """A polynomial in the parameters for ln TT, ln EE, ln BB and artanh of the TE correlation.

    So every spectrum is smooth and positive semi-definite. As B may vanish at r = 0, where it has
    no logarithm, a prior on r gets two such surfaces, which are mixed linearly in r: the spectra
    at r's floor, and those that the slope from there to r would give at its ceiling.
    """

    names: tuple[str, ...]
    bounds: Array  # (parameter, 2)
    terms: Array  # (term, parameter)
    coefficients: Array  # (term, surface, ℓ, 4)
    present: Array  # (surface, ℓ, field), false where the spectrum is exactly zero

    @classmethod
    def fit(
        cls, spectra_at: SpectraAt, bounds: Mapping[str, tuple[float, float]], *, map: Mapper = map
    ) -> Self:
        """Add points until the prior's corners, and fresh points inside it, are within 0.5%.

        `spectra_at(values)` gives `(lmax + 1, 3, 3)`, and `map` may run it in parallel. Beyond
        three parameters, eight corners are tried, which hold every pair of extremes.
        """
        runs = _Runs(spectra_at, bounds, map)
        corners = _between(runs.bounds, _corners(len(bounds)))
        runs.spectra(corners)
        probes = np.concatenate([corners, _between(runs.bounds, _fresh_points(len(bounds)))])
        truth = runs.spectra(probes)
        probe_values = dict(zip(runs.names, probes.T, strict=True))

        terms = _first_terms(runs.names)
        while True:
            emulator = cls._interpolate(runs, np.array(terms, dtype=np.int64))
            error = relative_error(emulator(probe_values), truth)
            promise = _promise(terms, emulator.coefficients)
            # A few probes can miss a fault. So they must pass with a margin, and no term may
            # be left out while it promises to be large.
            if error <= 0.7 * TOLERANCE and max(promise.values(), default=0) < 2 * TOLERANCE:
                return emulator
            added = sorted(promise, key=lambda term: -promise[term])[: max(2, len(terms) // 4)]
            if not added or len(runs.results) >= MAX_RUNS:
                break
            terms += added
        if error <= TOLERANCE:
            return emulator
        raise InputError(
            f"After {len(runs.results)} runs the interpolated spectra are still {error:.1%} off, "
            f"where {TOLERANCE:.1%} is needed: narrow the prior on {', '.join(runs.names)}."
        )

    @classmethod
    def _interpolate(cls, runs: _Runs, terms: Array) -> Self:
        nodes = sparse_grid.nodes_of(terms)
        surfaces = runs.surfaces(_Chart(runs.names, runs.bounds).values(nodes))
        power = surfaces.diagonal(axis1=-2, axis2=-1)
        present = np.all(power > 0, axis=0)
        power = np.where(present, power, 1.0)
        correlation = surfaces[..., 0, 1] / np.sqrt(power[..., 0] * power[..., 1])
        angle = np.arctanh(correlation.clip(-1 + 1e-12, 1 - 1e-12))
        targets = np.concatenate([np.log(power), angle[..., None]], axis=-1)
        solution = np.linalg.solve(sparse_grid.basis(terms, nodes), targets.reshape(len(terms), -1))
        return cls(runs.names, runs.bounds, terms, solution.reshape(targets.shape), present)

    def __call__(self, values: Mapping[str, Array]) -> Array:
        """Spectra `(n, lmax + 1, 3, 3)` at `n` values of each parameter, inside the bounds.

        Other names in `values` only set `n`, which is 1 if there are none.
        """
        count = max((np.size(value) for value in values.values()), default=1)
        points = np.empty((count, len(self.names)))
        shares = np.ones((count, 1))
        for column, (name, (low, high)) in enumerate(zip(self.names, self.bounds, strict=True)):
            points[:, column] = values[name]
            fraction = (points[:, column] - low) / (high - low)
            # A little room, for rounding and for finite differences at an edge.
            if not np.all(np.abs(fraction - 0.5) <= 0.52):
                raise InputError(
                    f"The spectra are known for {name} in [{low:g}, {high:g}] only: "
                    "widen the prior to go beyond it."
                )
            if name == "r":
                shares = np.stack([1 - fraction, fraction], axis=1).clip(min=0)

        basis = sparse_grid.basis(self.terms, _Chart(self.names, self.bounds).coordinates(points))
        fitted = np.tensordot(basis, self.coefficients, axes=1)
        power = np.exp(fitted[..., :3]) * self.present * shares[:, :, None, None]
        cross = np.tanh(fitted[..., 3]) * np.sqrt(power[..., 0] * power[..., 1])
        spectra: Array = power.sum(axis=1)[..., None] * np.eye(3)
        spectra[..., 0, 1] = spectra[..., 1, 0] = cross.sum(axis=1)
        return spectra

    def arrays(self) -> dict[str, Array]:
        """All but the names, for `from_arrays`."""
        return {name: value for name, value in vars(self).items() if name != "names"}

    @classmethod
    def from_arrays(cls, names: Iterable[str], arrays: Mapping[str, Array]) -> Self:
        """The inverse of `arrays`. `names` are in the order of the bounds that were fitted."""
        return cls(tuple(names), **{name: np.asarray(value) for name, value in arrays.items()})


def relative_error(spectra: Array, truth: Array) -> float:
    """The largest error of any C^XY_ℓ, relative to the true √(C^XX_ℓ C^YY_ℓ)."""
    amplitude = np.sqrt(truth.diagonal(axis1=-2, axis2=-1))
    scale = amplitude[..., :, None] * amplitude[..., None, :]
    return float(np.max(np.abs(spectra - truth) / np.where(scale > 0, scale, 1.0)))


class _Chart:
    """Coordinates in [-1, 1] for a prior, in which the spectra are nearly separable.

    The wiggles of the reionisation bump move with √(1 + z) at reionisation, which the densities
    change as well as τ. So that, to within a factor, takes the place of τ.
    """

    def __init__(self, names: Sequence[str], bounds: Array) -> None:
        self._is_tau = np.array([name == "tau" for name in names], dtype=bool)
        self._powers = np.array([_REIONISATION_POWERS.get(name, 0.0) for name in names])
        corners = self._warp(np.array(list(product(*bounds))))
        self._low, self._high = corners.min(axis=0), corners.max(axis=0)
        is_r = np.array([name == "r" for name in names], dtype=bool)
        self._low += is_r * _LOWEST_R_NODE * (self._high - self._low)

    def coordinates(self, values: Array) -> Array:
        coordinates: Array = 2 * (self._warp(values) - self._low) / (self._high - self._low) - 1
        return coordinates

    def values(self, coordinates: Array) -> Array:
        warped = _between(np.stack([self._low, self._high], axis=1), (coordinates + 1) / 2)
        # Rounded, so that a node on a corner of the prior finds that corner's run.
        return np.where(self._is_tau, (warped**3 / self._densities(warped)).round(12), warped)

    def _warp(self, values: Array) -> Array:
        return np.where(self._is_tau, np.cbrt(values * self._densities(values)), values)

    def _densities(self, values: Array) -> Array:
        factor: Array = np.prod(values**self._powers, axis=1, keepdims=True)
        return factor


class _Runs:
    """The Boltzmann code at values `(point, parameter)`, each point run once."""

    def __init__(
        self, spectra_at: SpectraAt, bounds: Mapping[str, tuple[float, float]], mapper: Mapper
    ) -> None:
        for name, (low, high) in bounds.items():
            if not low < high:
                raise InputError(f"The prior on {name} is empty: give [low, high] with low < high.")
        self.names = tuple(bounds)
        self.bounds = np.array(list(bounds.values()), dtype=np.float64).reshape(-1, 2)
        self.results: dict[tuple[float, ...], Array] = {}
        self._spectra_at = spectra_at
        self._mapper = mapper

    def spectra(self, values: Array) -> Array:
        points = [tuple(point) for point in values.tolist()]
        missing = [point for point in dict.fromkeys(points) if point not in self.results]
        if missing:
            settings = [dict(zip(self.names, point, strict=True)) for point in missing]
            self.results.update(zip(missing, self._mapper(self._spectra_at, settings), strict=True))
        return np.stack([self.results[point] for point in points])

    def surfaces(self, values: Array) -> Array:
        """What the emulator interpolates, `(point, surface, ℓ, 3, 3)`."""
        if "r" not in self.names:
            return self.spectra(values)[:, None]
        column = self.names.index("r")
        low, high = self.bounds[column]
        lowered = values.copy()
        lowered[:, column] = low
        floor, raised = np.split(self.spectra(np.concatenate([lowered, values])), 2)
        reach = (high - low) / (values[:, column] - low)
        ceiling = floor + (raised - floor) * reach[:, None, None, None]
        surfaces: Array = np.stack([floor, ceiling], axis=1)
        return surfaces


def _between(bounds: Array, fractions: Array) -> Array:
    values: Array = (1 - fractions) * bounds[:, 0] + fractions * bounds[:, 1]
    return values


def _corners(dimensions: int) -> Array:
    if dimensions <= 3:
        return np.array(list(product((0.0, 1.0), repeat=dimensions)))
    signs: Array = hadamard(2 ** dimensions.bit_length())[:, 1 : dimensions + 1]
    return np.where(signs > 0, 1.0, 0.0)


def _fresh_points(dimensions: int) -> Array:
    """A Latin hypercube with a fixed seed, so that a fit can be repeated exactly."""
    rng = np.random.default_rng(0)
    count = 2 + 2 * dimensions
    strata = rng.random((count, dimensions)).argsort(axis=0)
    return (strata + rng.random((count, dimensions))) / count


def _first_terms(names: Sequence[str]) -> list[Term]:
    """Each parameter on its own. τ moves the wiggles of the reionisation bump, so needs most."""
    terms = [(0,) * len(names)]
    for name in names:
        for degree in range(1, 7 if name == "tau" else 3):
            terms.append(tuple(degree * (other == name) for other in names))
    return terms


def _promise(terms: Sequence[Term], coefficients: Array) -> dict[Term, float]:
    """The likely size of each term that may be added: that of the smallest just below it."""
    sizes = dict(zip(terms, np.abs(coefficients).max(axis=(1, 2, 3)), strict=True))
    return {
        term: min(sizes[below] for below in sparse_grid.predecessors(term))
        for term in sparse_grid.successors(terms)
    }
