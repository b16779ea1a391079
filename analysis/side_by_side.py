"""Run a network and the classical estimators over the same test maps."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cmbforge.analysis.classical import NO_ESTIMATORS, OwnEstimators, baselines
from cmbforge.analysis.estimators import ClassicalEstimator, SamplerName, estimates_of
from cmbforge.analysis.marginals import Estimates, Tally
from cmbforge.analysis.scoring.comparison import Evaluation
from cmbforge.analysis.scoring.examples import Example, example_of
from cmbforge.analysis.scoring.scores import Scorecard, paired_scatter_over_slope
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import AtFixedValues, Chunks
from cmbforge.simulations.simulator import Simulator

__all__ = ["Evaluation", "Network", "evaluate", "on_seen_skies"]

Network = Callable[[Array], Array]
"""From maps to posterior draws, `(sample, draw, parameter)`, or points, `(sample, parameter)`."""

CENTRAL_STEP = 0.01  # of the prior's probability
SEEN_SKIES = 2000


def evaluate(
    test: Chunks,
    priors: Priors,
    network: Network,
    simulator: Simulator | None,
    *,
    classical: bool = True,
    sampler: SamplerName = "auto",
    subset: int | None = None,
    estimators: OwnEstimators = NO_ESTIMATORS,
    nuisances: Sequence[str] = (),
) -> Evaluation:
    """Read the test chunks once, and keep only a few numbers for each map.

    `simulator` is None for maps made elsewhere, which have no classical estimator. The classical
    estimators get the first `subset` maps, or by default as many as each can afford.
    `estimators` are the user's own. `nuisances` names those of maps that have no simulator.
    """
    total = sum(test.sizes)
    if total == 0:
        raise InputError("There are no test maps: set data.test to 1 or more.")
    if subset is not None and subset < 1:
        raise InputError(f"The subset is {subset} maps: choose 1 or more.")
    found = baselines(simulator, sampler if classical else None, estimators)
    truth = np.empty((total, len(priors.names)))
    queues = {
        name: _Queue(estimator, truth[: subset or estimator.capacity])
        for name, estimator in found.estimators.items()
    }
    answers, nearby = Tally(total), {-1: Tally(total), 1: Tally(total)}
    examples: list[Example] = []
    sides = {
        side: priors.quantile(np.full(len(priors), 0.5 + side * CENTRAL_STEP)) for side in nearby
    }
    nuisance_priors = simulator.nuisances if simulator else Priors()
    nuisances = nuisance_priors.names or nuisances
    drawn = np.full((total, len(nuisances)), np.nan)
    for index in np.flatnonzero(test.sizes):
        samples = test.read(int(index))
        if not examples:
            examples.append(example_of(samples, simulator))
        truth[answers.count :][: len(samples.maps)] = samples.parameters
        if nuisances and samples.nuisances is not None:
            drawn[answers.count :][: len(samples.maps)] = samples.nuisances
        for name, queue in list(queues.items()):
            try:
                queue.add(samples.maps)
            except Withheld as reason:
                found.withheld[name] = str(reason)
                del queues[name]
        answered = _checked(Estimates.of(network(samples.maps)), samples.parameters)
        answers.add(answered.against(samples.parameters, seed=answers.count))
        if samples.response is not None:
            for side, tally in nearby.items():
                moved = samples.at(sides[side])
                tally.add(Estimates(Estimates.of(network(moved.maps)).mean))

    estimates = {"network": answers.estimates}
    for name, queue in queues.items():
        fits = queue.fitted.estimates
        if len(fits.answered) >= len(fits) / 2:
            estimates[name] = fits
        else:
            found.withheld[name] = "most of its fits failed the convergence check"
    caveats = {
        name: queue.estimator.caveat
        for name, queue in queues.items()
        if queue.estimator.caveat and name in estimates
    }
    optimal = [name for name, queue in queues.items() if queue.estimator.is_optimal]
    at_centre = None
    if nearby[1].count:
        below, above = (tally.estimates.mean[:, 0] for tally in nearby.values())
        at_centre = paired_scatter_over_slope(below, above, sides[1][0] - sides[-1][0])
    return Evaluation(
        priors,
        truth,
        estimates,
        found.bound(),
        caveats,
        found.withheld,
        examples[0],
        at_centre,
        optimal=next((name for name in optimal if name in estimates), None),
        invalid={name for name, queue in queues.items() if not queue.estimator.valid},
        nuisances=dict(zip(nuisances, drawn.T, strict=True)) if np.isfinite(drawn).all() else {},
        nuisance_priors=nuisance_priors,
    )


def on_seen_skies(train: Chunks, priors: Priors, network: Network) -> Scorecard:
    """What a split that ignores the skies would score: training skies, at values not trained on."""
    fresh = AtFixedValues(train, priors, 1, seed=[2**63])
    truth, answers = [], []
    for index in np.flatnonzero(np.cumsum(train.sizes) - train.sizes < SEEN_SKIES):
        samples = fresh.read(int(index))
        truth.append(samples.parameters)
        answers.append(replace(Estimates.of(network(samples.maps)), draws=None))
    return Scorecard(Estimates.join(answers), np.concatenate(truth), priors)


def _checked(estimates: Estimates, truth: Array) -> Estimates:
    if estimates.mean.shape != truth.shape:
        raise InputError(
            f"The network gave estimates of shape {estimates.mean.shape} for parameters of shape "
            f"{truth.shape}: evaluate it on the experiment that it was trained for."
        )
    if len(estimates.answered) < len(truth):
        raise InputError("The network gave NaN or infinity: train it with a lower learning rate.")
    return estimates


class _Queue:
    """Gathers measurements, as some estimators are far quicker on many maps at once."""

    def __init__(self, estimator: ClassicalEstimator, truth: Array) -> None:
        """`truth` has a row for each map that it is to fit, filled in before that map is added."""
        self.estimator, self.truth, self.remaining = estimator, truth, len(truth)
        self.waiting: list[Array] = []
        self.fitted = Tally(len(truth))

    def add(self, maps: Array) -> None:
        if self.remaining == 0:
            return
        self.waiting.append(self.estimator.measure(maps[: self.remaining]))
        self.remaining -= len(self.waiting[-1])
        if self.remaining == 0 or sum(map(len, self.waiting)) >= self.estimator.batch:
            measurements, self.waiting = np.concatenate(self.waiting), []
            truth = self.truth[self.fitted.count :][: len(measurements)]
            fits = estimates_of(self.estimator, measurements, truth.shape[1])
            self.fitted.add(fits.against(truth))
