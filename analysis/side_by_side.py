"""Run a network and the classical estimators over the same test maps."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from cmbforge.analysis.batches import batches, most_in_a_batch
from cmbforge.analysis.classical import NO_ESTIMATORS, Memo, OwnEstimators, baselines
from cmbforge.analysis.classical_pass import fit_classical
from cmbforge.analysis.estimators import SamplerName
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.network_pass import Network, ask_network
from cmbforge.analysis.scoring.comparison import Evaluation
from cmbforge.analysis.scoring.examples import AVERAGED_MAPS, Example, example_of
from cmbforge.analysis.scoring.scores import Scorecard
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import AtFixedValues, Chunks, Samples
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.threads import Spread, serially

__all__ = ["Evaluation", "Network", "evaluate", "on_seen_skies"]

FEWEST_MAPS = 16  # in a batch: the weighting is far quicker on several at once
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
    inputs: Chunks | None = None,
    multipoles: range | None = None,
    spread: Spread = serially,
    memo: Memo | None = None,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
) -> Evaluation:
    """Make one pass for the network and one for the estimators, and keep a few numbers a map.

    Args:
        test: The maps. Given `inputs`, only those are read that the classical estimators and the
            report's example need.
        priors: Of the parameters that are estimated.
        network: It is given `Samples.maps` of `inputs`.
        simulator: None for maps made elsewhere, which have no classical estimator.
        classical: Whether to run the estimators, beside the bound.
        sampler: As for `baselines`.
        subset: How many maps the estimators get. By default as many as each can afford.
        estimators: The user's own.
        nuisances: Their names, for maps that have no simulator.
        inputs: What the network reads, if not the maps: the same samples in the same order, in
            chunks of any size.
        multipoles: As for `baselines`.
        spread: It gets the Monte Carlo work, and any pass that proves dear.
        memo: As for `baselines`.
        on_progress: It is told the maps done so far, and their total over both passes.

    Raises:
        InputError: If there are no maps, or the network's answers are not of these parameters.
    """
    total, inputs = sum(test.sizes), test if inputs is None else inputs
    if total == 0:
        raise InputError("There are no test maps: set data.test to 1 or more.")
    if sum(inputs.sizes) != total:
        raise InputError(f"There are {total} test maps: give the network's inputs for just those.")
    if subset is not None and subset < 1:
        raise InputError(f"The subset is {subset} maps: choose 1 or more.")
    found = baselines(
        simulator,
        sampler if classical else None,
        estimators,
        multipoles=multipoles,
        spread=spread,
        memo=memo,
    )
    counts = {
        name: min(total, subset or estimator.capacity or total)
        for name, estimator in found.estimators.items()
    }
    reach, done = max(counts.values(), default=0), 0

    def advance(count: int) -> None:
        nonlocal done
        done += count
        on_progress(done, total + reach)

    example, most = _first_look(test, simulator)
    fewest = min(FEWEST_MAPS, most)
    answers = ask_network(network, inputs, batches(inputs.sizes, fewest), priors, spread, advance)
    truths = {name: answers.truth[:count] for name, count in counts.items()}
    pieces = batches(test.sizes, fewest, reach)
    fits, withheld = fit_classical(found.estimators, truths, test, pieces, spread, advance)

    given = {name: found.estimators[name] for name in fits}
    nuisance_priors = simulator.nuisances if simulator else Priors()
    nuisances, drawn = nuisance_priors.names or nuisances, answers.nuisances
    return Evaluation(
        priors,
        answers.truth,
        {"network": answers.estimates, **fits},
        found.bound(),
        {name: estimator.caveat for name, estimator in given.items() if estimator.caveat},
        found.withheld | withheld,
        example,
        answers.at_centre(priors),
        optimal=next((name for name, estimator in given.items() if estimator.is_optimal), None),
        invalid={name for name, estimator in given.items() if not estimator.valid},
        nuisances=dict(zip(nuisances, drawn.T, strict=True))
        if nuisances and drawn is not None
        else {},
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


def _first_look(test: Chunks, simulator: Simulator | None) -> tuple[Example, int]:
    """The report's example, and the most maps that a batch can hold."""
    first = batches(test.sizes, 1, 1)[0].read(test)
    most = most_in_a_batch(first)
    wanted = min(AVERAGED_MAPS, most) if simulator else 1
    others = [batch.read(test)[:wanted] for batch in batches(test.sizes, 1, wanted)[1:]]
    return example_of(Samples.join([first[:wanted], *others]), simulator), most
