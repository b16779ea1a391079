"""Polynomial interpolation through a tensor grid of Chebyshev nodes on the unit cube."""

from collections.abc import Sequence

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from cmbforge.simulations.conventions import Array


def chebyshev_nodes(count: int) -> Array:
    """Ascending, strictly inside [0, 1]."""
    nodes: Array = (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
    return nodes


def tensor_points(axes: Sequence[Array]) -> Array:
    """Every combination, `(point, dimension)`, with the last axis running fastest."""
    return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))


def _to_series(count: int) -> Array:
    return np.linalg.inv(chebvander(2 * chebyshev_nodes(count) - 1, count - 1))


def interpolation_weights(counts: Sequence[int], points: Array) -> Array:
    """The share of each node in the value at `(..., dimension)`, `(..., node)`."""
    weights = np.ones((*points.shape[:-1], 1))
    for axis, count in enumerate(counts):
        along = chebvander(2 * points[..., axis] - 1, count - 1) @ _to_series(count)
        weights = (weights[..., :, None] * along[..., None, :]).reshape(*points.shape[:-1], -1)
    return weights


def last_terms(values: Array, axis: int) -> Array:
    """The size of the last two terms of the series along an axis, which bounds its error."""
    terms = np.moveaxis(values, axis, -1) @ _to_series(values.shape[axis])[-2:].T
    size: Array = np.abs(terms).mean(axis=-1)
    return size
