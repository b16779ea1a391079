"""The outcome of an evaluation: the scores of every estimator, a verdict, and the leak test."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cmbforge.analysis.bounds.fisher import FisherBound
from cmbforge.analysis.joint_coverage import joint_coverage
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.scoring.distance import Distance, by_errors, by_scatter
from cmbforge.analysis.scoring.examples import Example
from cmbforge.analysis.scoring.leak import SIGNIFICANCE, beyond_bound, beyond_exact
from cmbforge.analysis.scoring.nuisance_trends import Dependences, against_nuisances, trend_notes
from cmbforge.analysis.scoring.scores import Score, Scorecard, flat, plain, ratio
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors


@dataclass(frozen=True)
class Evaluation:
    """What every estimator made of the same test maps, and the scores that follow."""

    priors: Priors
    truth: Array
    """`(sample, parameter)`."""
    estimates: Mapping[str, Estimates]
    """By estimator, "network" first. A classical one may have only the first maps.

    They keep where the truth lies in each posterior, and not the intervals themselves.
    """
    bound: FisherBound | None
    caveats: Mapping[str, str]
    withheld: Mapping[str, str]
    example: Example
    at_centre: Mapping[str, Score] | None = None
    """The network's scatter over slope, where each sky can be moved to the prior's centre."""
    seen: Scorecard | None = None
    """A diagnostic: the network on skies that it trained on, at new values of the parameter."""
    optimal: str | None = None
    """The classical estimator that gives the true posterior mean, but for its caveat."""
    invalid: Collection[str] = ()
    """The classical estimators whose error bars are not to be relied on."""
    nuisances: Mapping[str, Array] = field(default_factory=dict)
    """The value that each map was drawn at, `(sample,)`."""
    nuisance_priors: Priors = field(default_factory=Priors)

    def scorecard(self, name: str, *, beside: str | None = None) -> Scorecard:
        """An estimator on the maps that it answered, or on those that another one did."""
        rows = self.estimates[beside or name].answered
        return Scorecard(self.estimates[name][rows], self.truth[rows], self.priors)

    @property
    def intervals(self) -> Scorecard:
        """The network's answers, whose intervals must hold before it may quote them."""
        return self.scorecard("network")

    @property
    def joint_coverage(self) -> dict[str, dict[str, Any]]:
        """The TARP test of each estimator that gave draws for all its maps."""
        ranks = {name: self.scorecard(name).estimates.joint for name in self.estimates}
        return {name: joint_coverage(own) for name, own in ranks.items() if own is not None}

    @cached_property
    def against_nuisance(self) -> dict[str, Dependences]:
        """Each estimator's bias and coverage in bins of each nuisance, if there are any."""
        found = {}
        for name, estimates in self.estimates.items() if self.nuisances else ():
            rows = estimates.answered
            values = {nuisance: each[rows] for nuisance, each in self.nuisances.items()}
            found[name] = against_nuisances(self.scorecard(name), values)
        return found

    @property
    def classical(self) -> list[str]:
        """The names of the estimators beside the network."""
        return [name for name in self.estimates if name != "network"]

    def ratios(self, name: str) -> dict[str, Score]:
        """The network's mean absolute error over a classical estimator's, on the same maps."""
        ours = np.abs(self.scorecard("network", beside=name).errors)
        theirs = np.abs(self.scorecard(name).errors)
        return {p: ratio(ours[:, i], theirs[:, i]) for i, p in enumerate(self.priors.names)}

    @cached_property
    def distance(self) -> Distance | None:
        """From the exact likelihood if that is a fair yardstick, and otherwise from the bound."""
        if self.optimal in self.caveats or (self.bound and self.bound.multipoles):
            return self._against_bound() or self._against_exact()
        return self._against_exact() or self._against_bound()

    @property
    def verdict(self) -> str:
        """How far the network is from the best valid estimator or the bound, and its coverage.

        Of several parameters it quotes the worst of each.
        """
        clauses = [self._accuracy()]
        network = self.scorecard("network")
        coverages = [network.coverage(0.68, column)[0] for column in range(self.truth.shape[1])]
        if np.isfinite(coverages).all():
            worst = max(coverages, key=lambda coverage: abs(coverage - 0.68))
            clauses.append(f"68% intervals cover {worst:.1%}")
        return "; ".join(clauses)

    @property
    def leak(self) -> str | None:
        """Why the network's score is too good to be true, or None if it is not."""
        if (best := self.optimal) and best not in self.caveats:
            found = beyond_exact(self.scorecard("network", beside=best), self.scorecard(best))
            if found:
                return found
        return None if self.bound is None else beyond_bound(self.scorecard("network"), self.bound)

    @property
    def notes(self) -> list[str]:
        """What a reader of the scores should know, as sentences."""
        notes = [f"{name} is withheld: {reason}." for name, reason in self.withheld.items()]
        for name in self.classical:
            tried, answered = len(self.estimates[name]), len(self.estimates[name].answered)
            if tried < len(self.truth):
                notes.append(f"{name} ran on the first {tried:,} of {len(self.truth):,} maps.")
            if answered < tried:
                notes.append(f"{name} leaves out {tried - answered:,} fits that did not converge.")
        notes += [f"{name}: {caveat}" for name, caveat in self.caveats.items()]
        if self.bound and not self.bound.has_figure:
            notes.append(f"There is no Fisher bound, as {self.bound.method}.")
        elif self.bound and not self.bound.is_strict:
            notes.append("The Fisher σ is a forecast: a network may beat it without a leak.")
        if self.bound and (best := self.bound.best_scores):
            notes.append(
                "The best that this prior allows is MAE {mae:.3g}, R² {r2:.2f}.".format(**best)
            )
        if self.nuisances:
            notes += trend_notes(self.against_nuisance)
        if self.seen:
            notes.append(
                "The score on seen skies is a diagnostic and no measurement: a network can "
                "recognise a sky that it trained on, and there is only one real sky."
            )
        if (name := self.optimal or "") and not self._covers(name):
            notes.append(f"The intervals of {name} do not hold on these maps: it is no yardstick.")
        if name in self.caveats:
            notes.append(f"As {name} is not exact here, a network may beat it without a leak.")
        return notes

    def metrics(self) -> dict[str, Any]:
        """The contents of metrics.json. What is undefined is None, never NaN."""
        partial = [n for n in self.classical if len(self.estimates[n].answered) < len(self.truth)]
        estimators = {name: self._scores(self.scorecard(name)) for name in self.estimates}
        for name, score in (self.at_centre or {}).items():
            estimators["network"][name] |= flat({"scatter_over_slope": score})
        metrics = {
            "test_size": len(self.truth),
            "fisher_sigma": self.bound and self.bound.sigma,
            "fisher_method": self.bound.method if self.bound and self.bound.has_figure else None,
            "best_possible": self.bound and self.bound.best_scores,
            "over_limit": self.distance
            and {name: flat({"ratio": score}) for name, score in self.distance.ratios.items()},
            "estimators": estimators,
            "network_ratio": {
                name: {p: flat({"mae_ratio": score}) for p, score in self.ratios(name).items()}
                for name in self.classical
            },
            "subsets": {
                name: {
                    "size": len(self.estimates[name].answered),
                    "network": self._scores(self.scorecard("network", beside=name)),
                }
                for name in partial
            },
            "against_truth": {name: self._binned(self.scorecard(name)) for name in self.estimates},
            "against_nuisance": self.against_nuisance,
            "joint_coverage": self.joint_coverage,
            "seen_skies": self.seen
            and {"size": len(self.seen.truth), "network": self._scores(self.seen)},
            "verdict": self.verdict,
            "leak": self.leak,
            "notes": self.notes,
        }
        return {key: plain(value) for key, value in metrics.items()}

    def _scores(self, card: Scorecard) -> dict[str, dict[str, float]]:
        return {name: flat(card.scores(i)) for i, name in enumerate(self.priors.names)}

    def _binned(self, card: Scorecard) -> dict[str, dict[str, Array]]:
        return {name: card.against_truth(i) for i, name in enumerate(self.priors.names)}

    def _covers(self, name: str) -> bool:
        """False where the maps are plainly not what the likelihood takes them for."""
        exact = self.scorecard(name)
        least = 0.95 - SIGNIFICANCE * np.sqrt(0.95 * 0.05 / len(exact.truth))
        columns = range(len(self.priors.names))
        return not any(exact.coverage(0.95, column)[0] < min(least, 0.9) for column in columns)

    def _accuracy(self) -> str:
        if self.distance:
            return self.distance.phrase
        errors = np.abs(self.scorecard("network").errors).mean(axis=0)
        each = [f"{error:.3g} in {p}" for p, error in zip(self.priors.names, errors, strict=True)]
        return f"Mean absolute error {', '.join(each)}, with no known limit to compare it with"

    def _against_exact(self) -> Distance | None:
        if not (best := self.optimal) or best in self.invalid or not self._covers(best):
            return None
        title = "approximate likelihood" if best in self.caveats else "exact likelihood"
        return self._against(best, f"the {title}")

    def _against(self, name: str, title: str) -> Distance | None:
        """From a classical estimator, on the maps that it answered."""
        ratios = self.ratios(name)
        factors = [factor for factor, _ in ratios.values()]
        if not np.isfinite(factors).all():
            return None
        count = len(self.estimates[name].answered)
        scope = f" on {count:,} maps" if count < len(self.truth) else ""
        return Distance(ratios, f"{max(factors):.2f}× {title}{scope}")

    def _against_bound(self) -> Distance | None:
        if self.bound is None or not self.bound.has_figure:
            return None
        if self.at_centre:
            return by_scatter(self.at_centre, self.bound)
        found = by_errors(self.scorecard("network"), self.bound)
        valid = [name for name in self.classical if name not in {self.optimal, *self.invalid}]
        beside = filter(None, (self._against(name, f"that of {name}") for name in valid))
        return found and replace(found, phrase=", ".join(d.phrase for d in [found, *beside]))
