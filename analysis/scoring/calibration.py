"""Whether a network's intervals hold on maps that it never saw."""

from collections.abc import Mapping

import numpy as np
from scipy.special import bdtr

from cmbforge.analysis.joint_coverage import joint_coverage
from cmbforge.analysis.scoring.scores import Scorecard
from cmbforge.simulations.conventions import Array

TOLERANCE = {0.68: 0.05, 0.95: 0.03}  # how far each interval may fall short, however sure that is
CHANCE = 1e-4  # that a sound interval falls so short on this many maps
LARGEST_UNCERTAINTY = 0.06  # of the 68% coverage, from test maps that share a sky or their noise


def miscalibration(network: Scorecard, groups: Mapping[str, Array]) -> str | None:
    """Why the network's error bars cannot be trusted, as a clause, or None if they can.

    `groups` gives, for each kind of thing that test maps may share, such as "skies", the one
    that each map has, `(sample,)`.
    """
    covered = {level: network.estimates.covers(network.truth, level) for level in TOLERANCE}
    for column, name in enumerate(network.priors.names):
        own = {level: inside[:, column] for level, inside in covered.items() if inside is not None}
        if not own:
            return None
        shares = {level: float(inside.mean()) for level, inside in own.items()}
        if fault := shortfall(name, shares, len(network.truth)):
            return fault
        for things, ids in groups.items():
            if _shared_uncertainty(own[0.68], ids) > LARGEST_UNCERTAINTY:
                return (
                    f"its error in {name} depends on which of only {len(np.unique(ids))} unseen "
                    f"{things} a map has, which are too few to show that its intervals hold"
                )
    return _joint_shortfall(network)


def _joint_shortfall(network: Scorecard) -> str | None:
    """Of one parameter, the marginal posterior is the joint one, and has been tested."""
    if network.estimates.joint is None or len(network.priors) < 2:
        return None
    found = joint_coverage(network.estimates.joint)
    shares = {0.68: found["coverage_68"], 0.95: found["coverage_95"]}
    return shortfall(f"{' and '.join(network.priors)} jointly (TARP)", shares, found["size"])


def shortfall(name: str, coverage: Mapping[float, float], count: int) -> str | None:
    """The same from the share of `count` maps that the 0.68 and 0.95 intervals of `name` cover."""
    for level, share in coverage.items():
        if share < level - TOLERANCE[level] and bdtr(round(share * count), count, level) < CHANCE:
            return (
                f"its 68% and 95% intervals for {name} hold the truth for only "
                f"{coverage[0.68]:.0%} and {coverage[0.95]:.0%} of {count:,} unseen maps"
            )
    return None


def _shared_uncertainty(inside: Array, ids: Array) -> float:
    """The error of a 68% coverage that comes from maps of one group hitting or missing together.

    It is the sum over pairs within groups, less three times what independent maps would give.
    """
    _, group, sizes = np.unique(ids, return_inverse=True, return_counts=True)
    excess = inside - 0.68
    together = np.sum(np.bincount(group, excess) ** 2) - np.sum(excess**2)
    by_chance = 0.68 * 0.32 * np.sqrt(2 * np.sum(sizes * (sizes - 1.0)))
    return float(np.sqrt(max(together - 3 * by_chance, 0)) / len(inside))
