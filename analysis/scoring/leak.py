"""Tests for a network that scores better than the maps allow, which only a leak can explain."""

import numpy as np

from cmbforge.analysis.bounds.fisher import FisherBound
from cmbforge.analysis.bounds.van_trees import least_square_error, taper
from cmbforge.analysis.scoring.scores import Scorecard, average
from cmbforge.analysis.unit_cube import UnitCube

SIGNIFICANCE = 5.0  # standard errors
MARGIN = 0.97  # of the limiting mean square error: room for the limit's own numerical error
FEWEST_MAPS = 50  # for a mean to be near enough Gaussian
CAUSES = (
    "No estimator can do that on fresh skies: check that no test sky was trained on, "
    "that the maps carry no trace of their labels, and that they come from this experiment."
)


def beyond_exact(network: Scorecard, exact: Scorecard) -> str | None:
    """A paired test on the same maps. The exact posterior mean has the least mean square error."""
    if len(exact.truth) < FEWEST_MAPS:
        return None
    for column, name in enumerate(exact.priors.names):
        ours, best = network.errors[:, column] ** 2, exact.errors[:, column] ** 2
        gain, error = average(MARGIN * best - ours)
        if gain > SIGNIFICANCE * error:
            return (
                f"The network's rms error in {name} is {np.sqrt(ours.mean() / best.mean()):.2f}× "
                f"that of the exact likelihood on the same {len(best):,} maps. {CAUSES}"
            )
    return None


def beyond_bound(network: Scorecard, bound: FisherBound) -> str | None:
    """A test against the van Trees inequality, which allows for the prior and for any bias."""
    priors, count = network.priors, len(network.truth)
    if count < FEWEST_MAPS:
        return None
    cube, least = UnitCube(priors), least_square_error(priors, bound.ceiling)
    # What has no logarithm is moved into the prior, and is then an estimator like any other.
    estimates = network.estimates.mean.clip(np.where(cube.logarithmic, priors.low, -np.inf))
    errors = cube.coordinates(estimates) - cube.coordinates(network.truth)
    weighted = taper(priors, network.truth) * errors**2
    names = [f"ln {name}" if prior.logarithmic else name for name, prior in priors.items()]
    for name, squares, limit in zip(names, weighted.T, least, strict=True):
        square, error = average(squares)
        # A sample that is low by chance has too low a variance as well; Gaussian errors give this.
        error = max(error, limit * np.sqrt(3.5 / count))
        if MARGIN * limit - square > SIGNIFICANCE * error:
            return (
                f"The network's rms error in {name} is {square**0.5:.3g}, where the Fisher bound "
                f"and the prior together allow no less than {limit**0.5:.3g}. {CAUSES}"
            )
    return None
