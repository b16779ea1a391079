"""Posteriors of one or two parameters on a grid, for thousands of maps at once.

One matrix product gives ln L of every map on a shared lattice. Each map's own grid then closes
in on its posterior, with ln L interpolated from the lattice and checked against direct values.
The prior is not interpolated, as it need not be smooth: each cell gets its share of it.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from cmbforge.analysis.likelihoods import LogLikelihood, Sampled
from cmbforge.analysis.marginals import LEVELS, SAMPLED_MAPS, Estimates
from cmbforge.analysis.samplers import DRAWS
from cmbforge.analysis.samplers.lattice import Lattice
from cmbforge.analysis.unit_cube import UnitCube
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors

NODES = {1: 513, 2: 81}  # of the shared lattice, along each parameter
CELLS = {1: 128, 2: 40}  # of a map's own grid
NEGLIGIBLE = 13.0  # drop in ln L: 5.1 σ
TOLERANCE = 0.05  # error in ln L between points 1 σ either side of the mean
ZOOMS = 12
BATCH = 128


class GridSampler:
    """A `Sampler` for one or two parameters."""

    capacity = None

    def __init__(self, likelihood: Sampled, priors: Priors) -> None:
        self.likelihood = likelihood
        self.cube = UnitCube(priors)
        self.dimensions = len(priors.names)
        self.cells = CELLS[self.dimensions]
        self.lattice = Lattice(NODES[self.dimensions], self.dimensions)

    @cached_property
    def on_lattice(self) -> LogLikelihood:
        """ln L at every node."""
        return self.likelihood.at(self.cube.points(self.lattice.points))

    def __call__(self, statistics: Array) -> Estimates:
        starts = range(0, len(statistics), BATCH)
        return Estimates.join([self._fit(statistics[i : i + BATCH], i == 0) for i in starts])

    def _fit(self, statistics: Array, draw: bool) -> Estimates:
        """Boxes are `(sample, parameter, 2)`. They and all positions are fractions of the cube."""
        table = self.on_lattice(statistics).reshape(-1, *self.lattice.shape)
        boxes, mass, settled = self._close_in(table)
        marginals, centres = _marginals(mass, np.sum), self._centres(boxes)
        trusted = settled & _resolved(mass)
        trusted &= self._faithful(statistics, table, *_moments(marginals, centres))
        mean, sigma = _moments(marginals, self._values(centres))
        if self.likelihood.best_fit:
            mean = self.cube.points(self._maximum(table, boxes, mass))
        boxes[~trusted] = mean[~trusted] = sigma[~trusted] = np.nan

        quantiles = _positions(boxes, _inverse_cumulative(marginals, LEVELS))
        samples = np.empty((0, DRAWS, self.dimensions))
        if draw:
            samples = _positions(boxes[:SAMPLED_MAPS], _draw(mass[:SAMPLED_MAPS])).mT
        return Estimates(mean, sigma, self._values(quantiles), self.cube.points(samples))

    def _values(self, positions: Array) -> Array:
        """`(sample, parameter, position)` in the parameters' own units."""
        return self.cube.points(positions.mT).mT

    def _with_prior(self, grids: Array, log_prior: Array) -> Array:
        """Add `(sample, cell, parameter)` to `(sample, cell, ...)`, along each one's own axis."""
        if self.cube.is_flat.all():
            return grids
        first, last = log_prior[..., 0], log_prior[..., -1]
        total: Array = grids + (first if grids.ndim == 2 else first[:, :, None] + last[:, None])
        return total

    def _close_in(self, table: Array) -> tuple[Array, Array, Array]:
        """Each map's box, the posterior mass in its cells, and whether the box came to rest."""
        nodes = np.r_[0, self.lattice.nodes, 1]
        on_nodes = self.cube.log_density(np.tile(nodes[None, 1:-1, None], self.dimensions))
        first, last = _support(_marginals(self._with_prior(table, on_nodes), np.max))
        boxes = np.stack([nodes[first], nodes[last + 2]], axis=-1)
        mass = np.empty((len(table), *[self.cells] * self.dimensions))
        moving = np.arange(len(table))
        for _ in range(ZOOMS):
            values = self.lattice.interpolate(table[moving], self._centres(boxes[moving]))
            edges = _positions(boxes[moving], np.linspace(0, 1, self.cells + 1))
            values = self._with_prior(values, self.cube.log_masses(edges.mT))
            proposed, settled = self._next_boxes(boxes[moving], _marginals(values, np.max))
            mass[moving] = values
            moving = moving[~settled]
            boxes[moving] = proposed[~settled]
            if moving.size == 0:
                break
        axes = tuple(range(1, mass.ndim))
        mass = np.exp((mass - mass.max(axes, keepdims=True)).clip(-100))
        mass /= mass.sum(axes, keepdims=True)
        return boxes, mass, ~np.isin(np.arange(len(table)), moving)

    def _next_boxes(self, boxes: Array, profiles: Array) -> tuple[Array, Array]:
        """Boxes that fit the posteriors better, and whether the present ones will do."""
        first, last = _support(profiles)
        ends = np.stack([first - 1, last + 2], axis=-1) / self.cells
        high_edge = profiles[..., [0, -1]] > profiles.max(-1, keepdims=True) - 0.7 * NEGLIGIBLE
        spills = high_edge & (boxes != [0, 1])
        proposed = _positions(boxes, ends + spills * [-0.5, 0.5]).clip(0, 1)
        snug = np.diff(proposed) > 0.7 * np.diff(boxes)
        return proposed, (snug & ~spills).all(axis=(1, 2))

    def _maximum(self, table: Array, boxes: Array, mass: Array) -> Array:
        """The posterior's peak, from one more grid about the best cell."""
        best = _marginals(mass, np.max).argmax(axis=-1, keepdims=True)
        near = _positions(boxes, (best + np.array([-1, 2])) / self.cells).clip(0, 1)
        places = _positions(near, np.linspace(0, 1, self.cells // 2))
        values = self.lattice.interpolate(table, places)
        profiles = _marginals(self._with_prior(values, self.cube.log_density(places.mT)), np.max)
        return np.take_along_axis(places, profiles.argmax(axis=-1, keepdims=True), -1)[..., 0]

    def _centres(self, boxes: Array) -> Array:
        return _positions(boxes, (np.arange(self.cells) + 0.5) / self.cells)

    def _faithful(self, statistics: Array, table: Array, mean: Array, sigma: Array) -> Array:
        """Whether interpolation gives the true change of ln L across each posterior."""
        probes = (mean[..., None] + sigma[..., None] * [-1, 0, 1]).clip(0, 1)
        interpolated = self.lattice.interpolate(table, probes)
        if self.dimensions == 2:
            interpolated = np.diagonal(interpolated, axis1=1, axis2=2)
        direct = self.likelihood.at(self.cube.points(probes.mT))(statistics)
        faithful: Array = np.ptp(interpolated - direct, axis=1) < TOLERANCE
        return faithful


def _marginals(grids: Array, reduce: Callable[..., Array]) -> Array:
    """From `(sample, cell, ...)` to `(sample, parameter, cell)`."""
    if grids.ndim == 2:
        return grids[:, None]
    return np.stack([reduce(grids, axis=2), reduce(grids, axis=1)], axis=1)


def _moments(marginals: Array, values: Array) -> tuple[Array, Array]:
    """The mean and the standard deviation over the cells."""
    mean = (marginals * values).sum(axis=-1)
    return mean, np.sqrt((marginals * (values - mean[..., None]) ** 2).sum(axis=-1))


def _support(profiles: Array) -> tuple[Array, Array]:
    """The first and last places along each profile of ln L where it is not negligible."""
    matters = profiles > profiles.max(axis=-1, keepdims=True) - NEGLIGIBLE
    return matters.argmax(axis=-1), matters.shape[-1] - 1 - matters[..., ::-1].argmax(axis=-1)


def _positions(boxes: Array, fractions: Array) -> Array:
    positions: Array = boxes[..., :1] + np.diff(boxes) * fractions
    return positions


def _resolved(mass: Array) -> Array:
    """Whether neighbouring cells hold like masses, as they do not across too thin a ridge."""
    resolved = np.ones(len(mass), bool)
    for axis in range(1, mass.ndim):
        rows = np.moveaxis(mass, axis, 1).reshape(len(mass), mass.shape[1], -1)
        overlap = np.einsum("sij,sij->s", rows[:, 1:], rows[:, :-1])
        resolved &= overlap > 0.5 * np.einsum("sij,sij->s", rows, rows)
    return resolved


def _inverse_cumulative(masses: Array, levels: Array) -> Array:
    """Where along `(..., cell)` the running total reaches each level, from 0 to 1."""
    total = masses.cumsum(axis=-1)
    cell = (total[..., None, :] < levels[:, None]).sum(axis=-1)
    excess = np.take_along_axis(total, cell, -1) - levels
    fractions: Array = (cell + 1 - excess / np.take_along_axis(masses, cell, -1)) / total.shape[-1]
    return fractions


def _draw(mass: Array) -> Array:
    """Draws from each grid, as fractions of its box, `(sample, parameter, draw)`."""
    rng = np.random.default_rng(0)
    levels = rng.permutation(np.arange(DRAWS) + 0.5) / DRAWS
    cells = [np.unravel_index(grid.cumsum().searchsorted(levels), grid.shape) for grid in mass]
    fractions: Array = (np.array(cells) + rng.random((mass.ndim - 1, DRAWS))) / mass.shape[1]
    return fractions
