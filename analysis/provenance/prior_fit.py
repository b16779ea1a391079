"""Whether the parameter values of a user's simulations can stand for a stated prior.

A network learns the values that it is shown as its prior, whatever the experiment says.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from cmbforge.analysis.provenance.shared_skies import grouping
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Prior, Priors

FALSE_ALARMS = 1e-4
FEWEST_GRID_POINTS = 10
_HARMLESS_SHIFT = 0.01  # of the prior's probability
_HARMLESS_CORRELATION = 0.05
_QUARTERS = np.array([0.25, 0.5, 0.75])


@dataclass(frozen=True)
class _Draws:
    """One parameter's values, each as the share of its prior that lies below it."""

    distinct: Array
    shares: Array
    count: float
    """How many independent draws they amount to."""
    slack: float
    """How far rounding or a grid may have moved each."""
    too_coarse: bool


def misfit(values: Array, priors: Priors, skies: Array | None = None) -> str | None:
    """Why `values`, `(map, parameter)`, are no independent draws from `priors`, and the cure.

    `skies` gives each map's realisation. Without it, maps with equal values count as one sky.
    """
    skies = grouping(values) if skies is None else skies
    columns = priors.named(values)
    scaled = np.column_stack([priors[name].share_below(own) for name, own in columns.items()])
    draws = [_draws(own, priors[name].share_below, skies) for name, own in columns.items()]
    chance = FALSE_ALARMS / (4 * len(draws))
    for (name, column), own in zip(columns.items(), draws, strict=True):
        prior = f"its prior ({priors[name]})"
        if own.too_coarse:
            return (
                f"{name} takes only {len(own.distinct)} value(s), too few to stand for {prior}: "
                "simulate each sky at a value of its own, drawn from the prior"
            )
        if _chance_if_uniform(own) >= chance:
            continue
        least, most = column.min(), column.max()
        if _chance_if_uniform(_draws(column, _cut(priors[name], least, most), skies)) >= chance:
            return (
                f"{name} fills only a part of {prior}: narrow sky.priors.{name} to the range "
                f"simulated, [{least:.7g}, {most:.7g}], or simulate the whole prior"
            )
        found, wanted = (
            ", ".join(f"{value:.3g}" for value in quartiles)
            for quartiles in (np.quantile(column, _QUARTERS), priors[name].quantile(_QUARTERS))
        )
        return (
            f"{name} is not spread evenly over the quantiles of {prior}, as its quartiles are "
            f"{found} and not {wanted}: state the prior that it was drawn from, or list only as "
            "many of the maps as follow this one"
        )
    for first, second in combinations(range(len(draws)), 2):
        count = max(draws[first].count, draws[second].count)
        if _chance_if_independent(scaled[:, [first, second]], count) < chance / (2 * len(draws)):
            return (
                f"{priors.names[first]} and {priors.names[second]} depend on each other, and their "
                "priors do not: draw each by itself, from its own prior"
            )
    return None


def _cut(prior: Prior, least: float, most: float) -> Callable[[Array], Array]:
    """The cumulative distribution of the part of a prior between two values."""
    below, above = prior.share_below(np.array([least, most]))
    return lambda values: (prior.share_below(values) - below) / ((above - below) or 1)


def _draws(values: Array, share_below: Callable[[Array], Array], skies: Array) -> _Draws:
    """A repeated value is one draw, unless a grid or rounding has made it the same for many."""
    distinct, repeats = np.unique(values, return_counts=True)
    count = _effective_count(repeats)
    sky_count = _effective_count(np.unique(skies, return_counts=True)[1])
    # A fiducial value that many skies share is not one lucky draw among the others.
    count = max(count, min(sky_count, len(values) / float(np.median(repeats))))
    places = share_below(distinct)
    # A design is even in the prior's quantiles, and rounding is even in the values themselves.
    step = _grid_step(places)
    if step is None and (rounding := _grid_step(distinct)):
        step = np.max(share_below(distinct + rounding / 2) - share_below(distinct - rounding / 2))
    widest_step = 1.001 / FEWEST_GRID_POINTS
    few = len(distinct) < min(FEWEST_GRID_POINTS, (sky_count - 6) / 3)  # fewer than by chance
    return _Draws(
        places,
        repeats / len(values),
        max(count, sky_count) if step else count,
        float(np.clip(step or 0, _HARMLESS_SHIFT, widest_step)),
        bool(few and not (step and step <= widest_step)),
    )


def _grid_step(distinct: Array) -> float | None:
    """The spacing of the even grid that these sorted values nearly fill, if there is one."""
    gaps = np.diff(distinct)
    step = float(gaps.min()) if gaps.size else 1.0
    steps = gaps / max(step, 1e-12 * np.ptp(distinct), 1e-300)
    on_grid = np.all(np.abs(steps - steps.round()) < 0.25) and steps.sum() < 1.25 * len(gaps) + 20
    return step if on_grid else None


def _effective_count(sizes: Array) -> float:
    """Of groups of unequal size (Kish 1965)."""
    return float(sizes.sum() ** 2 / np.sum(sizes**2))


def _chance_if_uniform(draws: _Draws) -> float:
    """The least among bounds on the chances of so wide a gap, of such a mean, and Kuiper's."""
    values, count, slack = draws.distinct, draws.count, draws.slack
    gap = np.diff(values, append=values[0] + 1).max()  # the two ends make one gap
    by_gap = count * min(1, 1 - gap + 2 * slack) ** (count - 1)
    shift = max(0, abs(values @ draws.shares - 0.5) - slack / 2)
    by_mean = np.exp(-6 * count * shift**2)
    above = np.cumsum(draws.shares) - values
    spread = max(0, above.max() - slack) + max(0, (draws.shares - above).max() - slack)
    kuiper = count * spread**2
    by_shape = (8 * kuiper - 2) * np.exp(-2 * kuiper) if kuiper > 1 else 1
    return float(min(by_gap, by_mean, by_shape))


def _chance_if_independent(pair: Array, count: float) -> float:
    """By the correlations of two columns, and of their distances from the prior's centre."""
    features = np.concatenate([pair, np.abs(pair - 0.5)], axis=1)
    spread = features.std(axis=0)
    features = (features - features.mean(axis=0)) / np.where(spread > 1e-9, spread, np.inf)
    correlation = np.abs(features[:, ::2].T @ features[:, 1::2]).max() / len(pair)
    if correlation < _HARMLESS_CORRELATION or count < 3:
        return 1
    return float(max(1e-3, 1 - correlation**2) ** ((count - 2) / 2))
