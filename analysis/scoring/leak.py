"""Tests for a network that scores better than the maps allow, which only a leak can explain."""

import numpy as np

from cmbforge.analysis.bounds.fisher import FisherBound, taper
from cmbforge.analysis.scoring.scores import Scorecard, average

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
    """The van Trees inequality, which holds for biased estimators too.

    A uniform prior has no finite Fisher information, so the maps are reweighted to the density
    ∝ sin²(πx / width), which has 4π² / width².
    """
    priors, count = network.priors, len(network.truth)
    if count < FEWEST_MAPS:
        return None
    least = 1 / (bound.ceiling + (2 * np.pi / (priors.high - priors.low)) ** 2)
    weighted = taper(priors, network.truth) * network.errors**2
    for name, squares, limit in zip(priors.names, weighted.T, least, strict=True):
        square, error = average(squares)
        # A sample that is low by chance has too low a variance as well; Gaussian errors give this.
        error = max(error, limit * np.sqrt(3.5 / count))
        if MARGIN * limit - square > SIGNIFICANCE * error:
            return (
                f"The network's rms error in {name} is {square**0.5:.3g}, where the Fisher bound "
                f"and the prior together allow no less than {limit**0.5:.3g}. {CAUSES}"
            )
    return None
