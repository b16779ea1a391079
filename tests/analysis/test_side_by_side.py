import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import linregress, norm, truncnorm

from cmbforge.analysis.bounds.fisher import FisherBound
from cmbforge.analysis.classical import classical_estimates
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.scoring.leak import beyond_bound
from cmbforge.analysis.scoring.scores import Scorecard
from cmbforge.analysis.side_by_side import evaluate
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import ChunksInMemory, Samples


def chunks(simulator, count=1200, size=300):
    starts = range(0, count, size)
    return ChunksInMemory([simulator.simulate(1, "test", range(i, i + size)) for i in starts])


def replaying(answers):
    """A network that gives prepared answers, in order."""
    rows = iter(answers)
    return lambda maps: np.array([next(rows) for _ in maps])


def labels(test):
    return np.concatenate([chunk.parameters for chunk in test.chunks])


def imported(truth):
    maps = np.ones((len(truth), 1, 12), np.float32)
    return ChunksInMemory([Samples(maps, truth, np.arange(len(truth)))])


def test_scores_of_a_known_estimator(rng):
    priors = Priors({"x": (1, 3), "y": (-1, 1)})
    truth = priors.draw(5000, rng=rng)
    means = 0.9 * truth + 0.1 * priors.centre + 0.05 * rng.standard_normal(truth.shape)
    draws = means[:, None] + 0.1 * norm.ppf((np.arange(200) + 0.5) / 200)[:, None]
    metrics = evaluate(imported(truth), priors, replaying(draws), None).metrics()

    x, error = metrics["estimators"]["network"]["x"], (means - truth)[:, 0]
    line = linregress(truth[:, 0], means[:, 0])
    assert (x["slope"], x["intercept"]) == pytest.approx((line.slope, line.intercept))
    assert x["slope_error"] == pytest.approx(line.stderr, rel=0.05)
    assert x["intercept_error"] == pytest.approx(line.intercept_stderr, rel=0.05)
    assert x["mean_percent_error"] == pytest.approx(100 * np.abs(error / truth[:, 0]).mean())
    assert x["r2"] == pytest.approx(1 - np.mean(error**2) / truth[:, 0].var())
    assert x["rmse"] == pytest.approx(np.sqrt(0.05**2 + 0.01 / 3), abs=4 * x["rmse_error"])
    assert x["coverage_68"] == pytest.approx(np.mean(np.abs(error) < 0.09945), abs=1e-3)
    assert x["scatter_over_slope"] == pytest.approx(0.05 / 0.9, rel=0.05)
    bins = metrics["against_truth"]["network"]["y"]
    assert bins["bias"] == pytest.approx(-0.1 * np.array(bins["truth"]), abs=0.01)
    assert metrics["estimators"]["network"]["y"]["mean_percent_error"] is None
    assert metrics["fisher_sigma"] is None


@pytest.mark.parametrize("count", [1, 4])
def test_metrics_of_a_few_points_are_plain_json(count, experiment):
    simulator = experiment()
    test = chunks(simulator, count, count)
    metrics = evaluate(test, simulator.priors, replaying(np.ones((count, 1))), simulator).metrics()
    assert json.loads(json.dumps(metrics, allow_nan=False)) == metrics
    assert metrics["estimators"]["network"]["amplitude"]["coverage_68"] is None
    assert list(metrics["estimators"]) == ["network", "exact", "chi2"]


def test_the_exact_answer_passes_and_a_peek_at_the_labels_does_not(experiment):
    simulator = experiment()
    test = chunks(simulator)
    best = np.concatenate(
        [classical_estimates(simulator, c.maps)["exact"].mean for c in test.chunks]
    )
    honest = evaluate(test, simulator.priors, replaying(best), simulator)
    assert honest.verdict == "1.00× the exact likelihood"
    assert honest.leak is None
    peeking = evaluate(
        test, simulator.priors, replaying(0.9 * best + 0.1 * labels(test)), simulator
    )
    assert "0.90× that of the exact likelihood" in peeking.leak


def test_behind_a_bright_foreground_the_verdict_is_against_a_likelihood_that_knows_it(
    experiment, rng
):
    clean = experiment()
    template = rng.standard_normal((1, 192)).astype(np.float32)
    instrument = replace(clean.instrument, foregrounds=(Template(template, (20.0, 30.0)),))
    dirty = replace(clean, instrument=instrument)
    best = [classical_estimates(clean, chunk.maps)["exact"].mean for chunk in chunks(clean).chunks]
    found = evaluate(chunks(dirty), dirty.priors, replaying(np.concatenate(best)), dirty)
    factor, against = found.verdict.split("× ")
    assert (float(factor), against) == (pytest.approx(1, abs=0.02), "the exact likelihood")
    assert found.leak is None


@pytest.mark.parametrize("case", ["gain", "maps of another sky", "no classical estimator"])
def test_without_a_valid_likelihood_the_verdict_is_against_the_bound(case, experiment, rng):
    simulator = experiment(nside=8, lmax=20, bounds={"amplitude": (0.2, 1.8)})
    test, sigma = chunks(simulator), np.sqrt(2 / (21**2 - 4))
    if case == "gain":
        simulator = experiment(nside=8, lmax=20, bounds={"amplitude": (0.2, 1.8)}, sigmas=(0, 0))
        test, instrument = chunks(simulator), simulator.instrument.doubting(gain=(0.97, 1.03))
        simulator, sigma = (
            replace(simulator, instrument=instrument),
            np.hypot(sigma, 0.12 / 24**0.5),
        )
    if case == "maps of another sky":
        test = ChunksInMemory([replace(chunk, maps=5 * chunk.maps) for chunk in test.chunks])
    seen = labels(test) + sigma * rng.standard_normal((1200, 1))
    best = truncnorm.median((0.2 - seen) / sigma, (1.8 - seen) / sigma, seen, sigma)
    twice = replaying(2 * best - labels(test))
    found = evaluate(test, simulator.priors, twice, simulator, classical="classical" not in case)
    factor, against = found.verdict.split("× ")
    assert float(factor) == pytest.approx(2, abs=0.15)
    assert against == "the error that the Fisher bound and the prior allow"


def test_the_verdict_says_when_no_limit_is_known():
    found = evaluate(
        imported(np.ones((5, 1))), Priors({"x": (0, 2)}), replaying(np.zeros((5, 1))), None
    )
    assert found.verdict == "Mean absolute error 1 in x, with no known limit to compare it with"


def test_a_subset_scores_the_network_on_the_same_maps(experiment):
    simulator = experiment()
    test = chunks(simulator)
    answers = labels(test) + np.where(np.arange(1200) < 450, 0.25, 0.5)[:, None]
    metrics = evaluate(test, simulator.priors, replaying(answers), simulator, subset=450).metrics()
    assert metrics["subsets"]["exact"]["size"] == 450
    assert metrics["subsets"]["exact"]["network"]["amplitude"]["mae"] == pytest.approx(0.25)


@pytest.mark.parametrize("sigma", [1, 15, 47, 1000])
def test_van_trees_passes_the_best_possible_and_catches_memory(sigma, rng):
    priors = Priors({"fnl": (-50, 50)})
    bound = FisherBound({"fnl": sigma}, "given", np.array([sigma**-2.0]))
    truth = priors.draw(1000, rng=rng)
    seen = truth + sigma * rng.standard_normal(truth.shape)
    best = truncnorm.mean((-50 - seen) / sigma, (50 - seen) / sigma, seen, sigma)
    assert beyond_bound(Scorecard(Estimates(best), truth, priors), bound) is None
    remembered = Estimates(0.7 * truth + 0.3 * best)
    assert "Fisher bound" in beyond_bound(Scorecard(remembered, truth, priors), bound)


def test_labels_are_caught_without_the_classical_estimators(experiment):
    simulator = experiment(sigmas=(1,))
    test = chunks(simulator)
    found = evaluate(test, simulator.priors, replaying(labels(test)), simulator, classical=False)
    assert found.classical == []
    assert "Fisher bound" in found.leak


@pytest.mark.parametrize(
    ("answers", "message"), [(np.full((5, 1), np.nan), "NaN"), (np.ones((5, 2)), "shape")]
)
def test_a_broken_network_is_refused(answers, message):
    with pytest.raises(InputError, match=message):
        evaluate(imported(np.ones((5, 1))), Priors({"x": (0, 2)}), replaying(answers), None)
