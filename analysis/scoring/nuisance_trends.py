"""How an estimator's bias and coverage depend on the nuisances that the maps were drawn at."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from cmbforge.analysis.scoring.scores import UNDEFINED, Scorecard, average, flat, straight_line
from cmbforge.simulations.conventions import Array

BINS = 5
SIGNIFICANCE = 5.0  # standard errors, so that chance does not pass it among hundreds of pairs
FEWEST_MAPS = 50  # for a slope to be near enough Gaussian
MOST_NOTES = 3
WHY_TRENDS = (
    "A trend with a nuisance need be no fault: even the exact posterior has one where the maps "
    "cannot tell the nuisance from the parameter. Its mean is unbiased and its intervals hold on "
    "average over the nuisance's prior, and not at each value, so that prior must be right."
)

Dependence = dict[str, Any]
"""For one parameter and one nuisance: the columns of the bins, and the two trends."""
Dependences = Mapping[str, Mapping[str, Dependence]]
"""By parameter, and then by nuisance."""


class Trend(NamedTuple):
    """A parameter and a nuisance, with the stronger of their two trends in standard errors."""

    significance: float
    parameter: str
    nuisance: str


def against_nuisances(card: Scorecard, nuisances: Mapping[str, Array]) -> Dependences:
    """`nuisances` has the value for each of the scorecard's maps, `(sample,)`."""
    found: dict[str, dict[str, Dependence]] = {name: {} for name in card.priors}
    errors, sigma = card.errors, card.estimates.sigma
    inside = card.estimates.covers(card.truth, 0.68)
    pulls = None if sigma is None else errors / np.where(sigma > 0, sigma, np.nan)
    measures = {"bias": errors, "bias_in_sigma": pulls, "coverage_68": inside}
    for nuisance, values in nuisances.items():
        bins = np.array_split(np.argsort(values), BINS)
        for column, name in enumerate(card.priors):
            own = {key: None if v is None else v[:, column] for key, v in measures.items()}
            found[name][nuisance] = _dependence(own, values, bins)
    return found


def _dependence(
    measures: Mapping[str, Array | None], values: Array, bins: list[Array]
) -> Dependence:
    columns = {"nuisance": np.array([average(values[rows])[0] for rows in bins])}
    for key, each in measures.items():
        scores = [average(None if each is None else each[rows]) for rows in bins]
        columns[key], columns[f"{key}_error"] = np.array(scores).T
    standard = (values - values.mean()) / (values.std() or 1)
    trends = {
        f"{key}_trend": UNDEFINED
        if (each := measures[key]) is None or len(values) < FEWEST_MAPS
        else straight_line(standard, each)[0]
        for key in ("bias", "coverage_68")
    }
    return columns | flat(trends)


def strongest(dependences: Dependences) -> list[Trend]:
    """Every pair of a parameter and a nuisance, the most significant first."""
    pairs = [
        Trend(max(_significance(own, "bias"), _significance(own, "coverage_68")), name, nuisance)
        for name, by_nuisance in dependences.items()
        for nuisance, own in by_nuisance.items()
    ]
    return sorted(pairs, key=lambda pair: -pair.significance)


def trend_notes(by_estimator: Mapping[str, Dependences]) -> list[str]:
    """Sentences on the network's significant trends, with the other estimators' beside them."""
    pairs = [p for p in strongest(by_estimator["network"]) if p.significance > SIGNIFICANCE]
    notes = []
    for _, parameter, nuisance in pairs[:MOST_NOTES]:
        each = {name: own[parameter][nuisance] for name, own in by_estimator.items()}
        changes = [
            f"{what} by {_changes(each, key, form)}"
            for key, what, form in [
                ("bias", "bias", "{:+.2g}"),
                ("coverage_68", "68% coverage", "{:+.1%}"),
            ]
            if _significance(each["network"], key) > SIGNIFICANCE
        ]
        notes.append(
            f"In {parameter}, each standard deviation of {nuisance} moves the network's "
            f"{' and its '.join(changes)}."
        )
    if len(pairs) > MOST_NOTES:
        notes.append(f"metrics.json has {len(pairs) - MOST_NOTES} more such trend(s).")
    return [*notes, WHY_TRENDS] if notes else []


def _changes(each: Mapping[str, Dependence], key: str, form: str) -> str:
    trends = {name: own[f"{key}_trend"] for name, own in each.items()}
    ours = form.format(trends.pop("network"))
    others = [f"{name}: {form.format(v)}" for name, v in trends.items() if np.isfinite(v)]
    return f"{ours} ({', '.join(others)})" if others else ours


def _significance(own: Dependence, key: str) -> float:
    trend, error = own[f"{key}_trend"], own[f"{key}_trend_error"]
    return float(abs(trend) / error) if error > 0 else 0.0
