"""Polynomials on [-1, 1]^d that spend their terms on the directions that need them.

A term is a tuple of degrees, one for each dimension. It stands for a product of Newton polynomials
on Leja's nodes, which stay of order 1 on the interval.
"""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from cmbforge.simulations.conventions import Array

Term = tuple[int, ...]

MAX_DEGREE = 24
_PATTERNS = 48  # of the many targets, only that many principal components choose the terms


def basis(terms: Array, points: Array) -> Array:
    """The polynomial of each of `terms (term, dimension)` at each point, `(point, term)`."""
    polynomials = _newton(points) / _newton(_leja_nodes()).diagonal()
    products = np.ones((len(points), len(terms)))
    for dimension, degrees in enumerate(terms.T):
        products *= polynomials[:, dimension, degrees]
    return products


def choose_terms(points: Array, targets: Array) -> Array:
    """The terms `(term, dimension)` that best predict `targets (point, target)` at left-out points.

    From the constant upwards, those are added that explain most of what is left.
    """
    centred = targets - targets.mean(axis=0)
    patterns = np.linalg.svd(np.linalg.qr(centred.T, mode="r").T)
    leading = (patterns.U[:, : len(patterns.S)] * patterns.S)[:, :_PATTERNS]
    terms: list[Term] = [(0,) * points.shape[1]]
    best, least = terms, np.inf
    while len(terms) < 0.8 * len(points):
        span = np.linalg.qr(basis(np.array(terms), points)).Q
        left = leading - span @ (span.T @ leading)
        if (error := np.sum((left / _freedom(span)) ** 2)) < least:
            best, least = terms, error
        if not (candidates := _successors(terms)):
            break
        new = basis(np.array(candidates), points)
        new -= span @ (span.T @ new)
        gains = np.sum((new.T @ left) ** 2, axis=1) / (np.sum(new**2, axis=0) + 1e-9)
        terms = terms + [candidates[n] for n in np.argsort(-gains)[: 1 + len(terms) // 16]]
    return np.array(best, dtype=np.int64)


def regress(terms: Array, points: Array, targets: Array) -> tuple[Array, Array]:
    """The least-squares coefficients `(term, target)`, and what the fit to all the other points
    predicts at each, `(point, target)`."""
    span, triangle = np.linalg.qr(basis(terms, points))
    projected = span.T @ targets
    predicted = targets - (targets - span @ projected) / _freedom(span)
    return np.linalg.solve(triangle, projected), predicted


def _freedom(span: Array) -> Array:
    """One minus each point's leverage: the share of its error that a fit leaves in its residual."""
    freedom: Array = np.maximum(1 - np.sum(span**2, axis=1, keepdims=True), 1e-12)
    return freedom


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


def _successors(terms: Sequence[Term]) -> list[Term]:
    """The terms that may be added: those that have all the terms one degree below in `terms`."""
    known = set(terms)
    candidates = {above for term in terms for above in _neighbours(term, +1)}
    return sorted(term for term in candidates - known if known.issuperset(_neighbours(term, -1)))


def _neighbours(term: Term, step: int) -> Iterator[Term]:
    for dimension, degree in enumerate(term):
        if 0 <= degree + step <= MAX_DEGREE:
            yield (*term[:dimension], degree + step, *term[dimension + 1 :])
