"""The best scores that a Fisher σ and a prior allow together."""

import numpy as np

from cmbforge.analysis.unit_cube import EDGES, UnitCube
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Prior, Priors

WIDEST = 100  # σ, in widths of the prior: the maps then say nothing
REACH = 6  # σ
STEPS = 400


def best_scores(sigma: float, prior: Prior) -> tuple[float, float]:
    """The lowest mean absolute error and the highest R² of any estimator, over a prior.

    All that the maps say is taken to be one measurement of t = θ / σ, with a Gaussian error
    of 1. The median of the posterior then gives the first score, and its mean the second.

    Args:
        sigma: The Fisher σ.
        prior: Of the parameter.

    Raises:
        InputError: If σ or the prior has no width.
    """
    low, high = prior.bounds
    if not (sigma > 0 and low < high):
        raise InputError(f"No scores for σ = {sigma} in [{low:g}, {high:g}]: both need a width.")
    cube = UnitCube(Priors({"parameter": prior}))
    values, shares = cube.points(EDGES[:, None])[:, 0], cube.shares[0]
    scale = (values - values[0]) / min(sigma, WIDEST * (high - low))

    # Each possible measurement has a row of cells, which spans its posterior.
    seen = _measurements(scale, shares)
    first, last = (np.interp(seen + side * (REACH + 1), scale, EDGES) for side in (-1, 1))
    edges = np.linspace(first, last, STEPS + 1, axis=1)
    centres = (edges[:, 1:] + edges[:, :-1]) / 2
    joint = np.exp(-((np.interp(centres, EDGES, scale) - seen[:, None]) ** 2) / 2)
    joint *= np.diff(np.interp(edges, EDGES, shares)) * np.gradient(seen)[:, None]
    joint /= joint.sum()

    truth, running = np.interp(centres, EDGES, values), joint.cumsum(axis=1)
    middle = (running >= running[:, -1:] / 2).argmax(axis=1, keepdims=True)
    absolute = np.sum(joint * np.abs(truth - np.take_along_axis(truth, middle, 1)))
    mean = np.sum(joint * truth, axis=1, keepdims=True) / running[:, -1:].clip(1e-300)
    variance = np.sum(joint * (truth - np.sum(joint * truth)) ** 2)
    return float(absolute), float(1 - np.sum(joint * (truth - mean) ** 2) / variance)


def _measurements(scale: Array, shares: Array) -> Array:
    """Values of t to sum over: close together near its two ends, and where the prior is dense."""
    near, steps = np.linspace(-REACH, REACH, STEPS), np.linspace(0, 1, STEPS)
    inner = np.interp(steps, shares, scale), np.interp(steps, EDGES, scale)
    return np.unique(np.concatenate([near, near + scale[-1], *inner]))
