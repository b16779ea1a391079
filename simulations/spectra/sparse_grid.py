"""Polynomial interpolation on [-1, 1]^d that spends its points on the directions that need them.

A term is a tuple of degrees, one for each dimension. It brings one product of Newton polynomials
and one point of a nested (Leja) sequence, so no point is wasted when terms are added.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from cmbforge.simulations.conventions import Array

Term = tuple[int, ...]

MAX_DEGREE = 24


@cache
def _leja_nodes() -> Array:
    """0, -1, 1, and then each node as far as it can be from those before it."""
    candidates = np.arange(-1024, 1025) / 1024
    nodes = [0.0]
    while len(nodes) <= MAX_DEGREE:
        distance = np.abs(candidates[:, None] - nodes).prod(axis=1)
        nodes.append(candidates[distance.round(12).argmax()])
    return np.array(nodes)


def _newton(x: Array) -> Array:
    """The Newton polynomial of each degree, on a new last axis."""
    factors = x[..., None] - _leja_nodes()[:-1]
    return np.concatenate([np.ones((*x.shape, 1)), factors.cumprod(axis=-1)], axis=-1)


def nodes_of(terms: Array) -> Array:
    """The point `(term, dimension)` that each term needs."""
    nodes: Array = _leja_nodes()[terms]
    return nodes


def basis(terms: Array, points: Array) -> Array:
    """Each term's polynomial at each point, `(point, term)`. It is 1 at the term's own node."""
    polynomials = _newton(points) / _newton(_leja_nodes()).diagonal()
    products = np.ones((len(points), len(terms)))
    for dimension, degrees in enumerate(terms.T):
        products *= polynomials[:, dimension, degrees]
    return products


def predecessors(term: Term) -> list[Term]:
    """The terms one degree below `term`."""
    return list(_neighbours(term, -1))


def successors(terms: Sequence[Term]) -> list[Term]:
    """The terms that may be added: those whose predecessors are all in `terms`."""
    known = set(terms)
    candidates = {above for term in terms for above in _neighbours(term, +1)}
    return sorted(term for term in candidates - known if known.issuperset(predecessors(term)))


def _neighbours(term: Term, step: int) -> Iterator[Term]:
    for dimension, degree in enumerate(term):
        if 0 <= degree + step <= MAX_DEGREE:
            yield (*term[:dimension], degree + step, *term[dimension + 1 :])
