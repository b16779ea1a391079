"""The errors that a Fisher matrix and the joint prior allow, from a Gaussian model of the maps.

All that a sky says is taken to be one measurement of the unknowns, whose covariance is the inverse
of the Fisher matrix at their true values. So σ may change over the prior, and the prior's edges
cut off a degeneracy as they do for the real posterior.
"""

import numpy as np
import scipy
from numpy.polynomial import Polynomial

from cmbforge.analysis.gaussian.full_sky import FullSky
from cmbforge.analysis.unit_cube import EDGES, LEAST_MASS, UnitCube
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.harmonics import square_root
from cmbforge.simulations.priors import Prior, Priors

TRUTHS = 512
MEASUREMENTS = 16  # of each truth
SWEEPS = 3
CELLS = 48
DEGREE = 5  # of the trend in ln σ along a prior
REACH = 5  # σ
FAINTEST = 1e-4  # of the prior's information: what is added to keep a matrix regular


def errors_over_prior(model: FullSky, information: Array, multipoles: range | None) -> Array:
    """The mean absolute error of the posterior mean of each estimated parameter, `(parameter,)`.

    Args:
        model: Its Fisher matrix, which is cheap, says how the true one changes over the prior.
        information: The true one at the centre of the prior, `(unknown, unknown)`.
        multipoles: Those that are read, or None for all.
    """
    priors = model.spectra.priors
    truths = priors.quantile(_even_shares(len(priors), TRUTHS))
    cheap = np.array([model.information(at, multipoles) for at in [priors.centre, *truths]])
    units, floor = np.outer(priors.sigma, priors.sigma), FAINTEST * np.eye(len(priors))
    cheap, true = cheap * units + floor, information * units + floor
    # Of the maps that carry the one matrix into the other, this turns the axes least.
    root = square_root(cheap[0])
    inverse = np.linalg.inv(root)
    carry = inverse @ square_root(inverse @ true @ inverse) @ root
    errors = mean_errors(priors, truths, carry.T @ cheap[1:] @ carry / units)
    return errors[: len(model.spectra.estimated)]


def mean_errors(priors: Priors, truths: Array, information: Array) -> Array:
    """The mean absolute error of the posterior mean, `(unknown,)`.

    Args:
        priors: Of the unknowns.
        truths: Points that stand for them, `(truth, unknown)`, a power of two in number.
        information: The Fisher matrix at each, `(truth, unknown, unknown)`. It may be singular.
    """
    count, information = len(priors), information + np.diag(FAINTEST / priors.sigma**2)
    axes = [
        _Axis(prior, truths[:, n], information[:, n, n]) for n, prior in enumerate(priors.values())
    ]
    places, slopes = np.stack([axis.place(truths[:, n]) for n, axis in enumerate(axes)], axis=-1)
    precision = information / (slopes[:, :, None] * slopes[:, None, :])
    truths, places, root, precision = (
        each.repeat(MEASUREMENTS, axis=0)
        for each in (truths, places, square_root(precision), precision)
    )
    noise = scipy.special.ndtri(_even_shares(count, len(places)))
    pull = np.matvec(precision, places) + np.matvec(root, noise)
    errors: Array = np.abs(_posterior_mean(axes, precision, pull) - truths).mean(axis=0)
    return errors


def _even_shares(dimensions: int, count: int) -> Array:
    shares: Array = scipy.stats.qmc.Sobol(dimensions, rng=0).random(count)
    return shares.clip(1e-9)


class _Axis:
    """One unknown along x ∝ ∫ dθ / σ, in which a likelihood is nearest to a normal curve.

    The prior has a mean of 0 and a variance of 1 in x. The tables are at `EDGES`.
    """

    def __init__(self, prior: Prior, truths: Array, information: Array) -> None:
        cube = UnitCube(Priors({"unknown": prior}))
        self.values, self.shares = cube.points(EDGES[:, None])[:, 0], cube.shares[0]
        fractions = cube.fractions(truths[:, None])[:, 0]
        trend = Polynomial.fit(fractions, np.log(information) / 2, DEGREE)
        slopes = np.exp(trend(EDGES.clip(fractions.min(), fractions.max())))
        places = scipy.integrate.cumulative_trapezoid(slopes, self.values, initial=0)
        drawn = np.interp(truths, self.values, places)
        self.places, self.slopes = (places - drawn.mean()) / drawn.std(), slopes / drawn.std()

    def place(self, values: Array) -> Array:
        """x and dx/dθ, `(2, value)`."""
        return np.array([np.interp(values, self.values, t) for t in (self.places, self.slopes)])

    def moments(self, mean: Array, sigma: Array) -> tuple[Array, Array, Array]:
        """Of the prior times a normal curve in x: the mean of θ, and the mean and variance of x."""
        nearest = mean.clip(self.places[0], self.places[-1])
        low, high = np.interp(nearest + np.outer([-REACH, REACH], sigma), self.places, EDGES)
        edges = np.linspace(low, high, CELLS + 1, axis=1)
        centres = (edges[:, 1:] + edges[:, :-1]) / 2
        nodes, values = (np.interp(centres, EDGES, table) for table in (self.places, self.values))
        masses = np.diff(np.interp(edges, EDGES, self.shares)).clip(LEAST_MASS)
        logarithms = np.log(masses) - ((nodes - mean[:, None]) / sigma[:, None]) ** 2 / 2
        weights = scipy.special.softmax(logarithms, axis=1)
        first = np.vecdot(weights, nodes)
        variance = np.vecdot(weights, (nodes - first[:, None]) ** 2)
        finest = (np.ptp(nodes, axis=1) / CELLS) ** 2 / 12
        return np.vecdot(weights, values), first, np.maximum(variance, finest)


def _posterior_mean(axes: list[_Axis], precision: Array, pull: Array) -> Array:
    """Of θ, under the priors times exp(pull·x − x·precision·x / 2).

    By expectation propagation: each prior in turn is replaced by the normal one that gives the
    posterior the same mean and variance. For a single unknown that is exact.
    """
    own_precision, own_pull = np.ones(pull.shape), np.zeros(pull.shape)
    means = np.empty(pull.shape)
    for n in list(range(len(axes))) * (SWEEPS if len(axes) > 1 else 1):
        own_precision[:, n] = own_pull[:, n] = 0
        row = np.linalg.inv(precision + own_precision[..., None] * np.eye(len(axes)))[:, n]
        mean, variance = np.vecdot(row, pull + own_pull), row[:, n]
        means[:, n], moved, narrowed = axes[n].moments(mean, np.sqrt(variance))
        own_precision[:, n] = (1 / narrowed - 1 / variance).clip(0)
        own_pull[:, n] = moved * own_precision[:, n] + (moved - mean) / variance
    return means
