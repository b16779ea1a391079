"""Run a network and the classical estimators over the same test maps."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cmbforge.analysis.classical import baselines
from cmbforge.analysis.comparison import Evaluation
from cmbforge.analysis.estimates import Estimates
from cmbforge.analysis.estimators import Estimator, SamplerName
from cmbforge.analysis.examples import Example, example_of
from cmbforge.analysis.likelihoods import Withheld
from cmbforge.analysis.scores import Trial, paired_scatter_over_slope
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import AtFixedValues, Chunks
from cmbforge.simulations.simulator import Simulator

__all__ = ["Evaluation", "Network", "evaluate", "on_seen_skies"]

Network = Callable[[Array], Array]
"""From maps to posterior draws, `(sample, draw, parameter)`, or points, `(sample, parameter)`."""

CENTRAL_STEP = 0.01  # of the prior's width
SEEN_SKIES = 2000
HELD_MAPS = 10_000  # whose measurements wait to be fitted together


def evaluate(
    test: Chunks,
    priors: Priors,
    network: Network,
    simulator: Simulator | None,
    *,
    classical: bool = True,
    sampler: SamplerName = "auto",
    subset: int | None = None,
) -> Evaluation:
    """Read the test chunks once, and keep only a few numbers for each map.

    `simulator` is None for maps made elsewhere, which have no classical estimator. The classical
    estimators get the first `subset` maps, or by default as many as each can afford.
    """
    total = sum(test.sizes)
    if total == 0:
        raise InputError("There are no test maps: set data.test to 1 or more.")
    if subset is not None and subset < 1:
        raise InputError(f"The subset is {subset} maps: choose 1 or more.")
    found = baselines(simulator, sampler if classical else None)
    queues = {
        name: _Queue(estimator, min(total, subset or estimator.capacity or total))
        for name, estimator in found.estimators.items()
    }
    truth, answers, nearby = [], [], []
    examples: list[Example] = []
    step = CENTRAL_STEP * (priors.high - priors.low)
    for index in np.flatnonzero(test.sizes):
        samples = test.read(int(index))
        if not examples:
            examples.append(example_of(samples, simulator))
        truth.append(np.array(samples.parameters, np.float64))
        for name, queue in list(queues.items()):
            try:
                queue.add(samples.maps)
            except Withheld as reason:
                found.withheld[name] = str(reason)
                del queues[name]
        answers.append(_checked(Estimates.of(network(samples.maps)), truth[-1]))
        if samples.response is not None:
            either_side = (samples.at(priors.centre + sign * step).maps for sign in (-1, 1))
            nearby.append([Estimates.of(network(maps)).mean[:, 0] for maps in either_side])

    estimates = {"network": Estimates.join(answers)}
    for name, queue in queues.items():
        fits = Estimates.join(queue.fitted)
        if len(fits.answered) >= len(fits) / 2:
            estimates[name] = fits
        else:
            found.withheld[name] = "most of its fits failed the convergence check"
    caveats = {
        name: queue.estimator.caveat
        for name, queue in queues.items()
        if queue.estimator.caveat and name in estimates
    }
    at_centre = None
    if nearby:
        below, above = np.concatenate(nearby, axis=1)
        at_centre = paired_scatter_over_slope(below, above, 2 * step[0])
    return Evaluation(
        priors,
        np.concatenate(truth),
        estimates,
        found.bound,
        caveats,
        found.withheld,
        examples[0],
        at_centre,
    )


def on_seen_skies(train: Chunks, priors: Priors, network: Network) -> Trial:
    """What a split that ignores the skies would score: training skies, at values not trained on."""
    fresh = AtFixedValues(train, priors, 1, seed=[2**63])
    truth, answers = [], []
    for index in np.flatnonzero(np.cumsum(train.sizes) - train.sizes < SEEN_SKIES):
        samples = fresh.read(int(index))
        truth.append(samples.parameters)
        answers.append(Estimates.of(network(samples.maps)))
    return Trial(Estimates.join(answers), np.concatenate(truth), priors)


def _checked(estimates: Estimates, truth: Array) -> Estimates:
    if estimates.mean.shape != truth.shape:
        raise InputError(
            f"The network gave estimates of shape {estimates.mean.shape} for parameters of shape "
            f"{truth.shape}: evaluate it on the experiment that it was trained for."
        )
    if len(estimates.answered) < len(truth):
        raise InputError("The network gave NaN or infinity: train it with a lower learning rate.")
    return estimates


@dataclass
class _Queue:
    """Gathers measurements, as some estimators are far quicker on many maps at once."""

    estimator: Estimator
    remaining: int
    waiting: list[Array] = field(default_factory=list)
    fitted: list[Estimates] = field(default_factory=list)

    def add(self, maps: Array) -> None:
        if self.remaining == 0:
            return
        self.waiting.append(self.estimator.measure(maps[: self.remaining]))
        self.remaining -= len(self.waiting[-1])
        if self.remaining == 0 or sum(map(len, self.waiting)) >= HELD_MAPS:
            measurements, self.waiting = np.concatenate(self.waiting), []
            self.fitted.append(self.estimator.estimate(measurements))
