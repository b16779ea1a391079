"""The least error and the leak test under any prior, against brute-force posteriors."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from cmbforge.analysis.bounds.least_error import best_scores
from cmbforge.analysis.classical import classical_estimates, fisher_bound
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.scoring.leak import beyond_bound
from cmbforge.analysis.scoring.scores import Scorecard
from cmbforge.simulations.priors import Prior, Priors
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.priors.normal import Normal
from cmbforge.simulations.priors.uniform import Uniform


class Skewed(Prior):
    distribution = stats.beta(1.5, 4, 0.5, 2)


@pytest.mark.parametrize("sigma", [2, 8, 47, 500])
@pytest.mark.parametrize("prior", [Uniform(-50, 50), Normal(0, 30, (-10, 50)), LogUniform(1, 50)])
def test_best_scores_match_a_brute_force_posterior(sigma, prior):
    truth = prior.quantile((np.arange(1000) + 0.5) / 1000)
    estimates = np.linspace(truth[0] - 6 * sigma, truth[-1] + 6 * sigma, 500)[:, None]
    joint = np.exp(-0.5 * ((estimates - truth) / sigma) ** 2)
    joint /= joint.sum()
    posterior = joint / joint.sum(axis=1, keepdims=True)
    median = truth[(posterior.cumsum(axis=1) > 0.5).argmax(axis=1)]
    mae = np.sum(joint * np.abs(median[:, None] - truth))
    r2 = 1 - np.sum(joint * ((posterior @ truth)[:, None] - truth) ** 2) / truth.var()
    assert best_scores(sigma, prior) == pytest.approx((mae, r2), rel=2e-3)


@pytest.mark.parametrize("sigma", [1e-4, 0.3, np.inf])
def test_under_a_normal_prior_the_inverse_variances_add(sigma):
    expected = np.sqrt(2 / np.pi / (sigma**-2 + 0.2**-2))
    assert best_scores(sigma, Normal(1, 0.2))[0] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(
    "prior", [Normal(1, 0.01), Normal(1, 0.15), LogUniform(0.01, 100), Skewed()], ids=str
)
def test_the_exact_posterior_is_at_the_limit_and_no_leak(prior, experiment):
    simulator = experiment(bounds={"amplitude": prior})
    samples, bound = simulator.simulate(1, "test", range(2000)), fisher_bound(simulator)
    truth, exact = samples.parameters, classical_estimates(simulator, samples.maps)["exact"]
    assert exact.covers(truth, 0.68).mean() == pytest.approx(0.68, abs=0.035)
    least = bound.least_errors(simulator.priors)[0]
    assert np.abs(exact.mean - truth).mean() == pytest.approx(least, rel=0.12)

    assert beyond_bound(Scorecard(exact, truth, simulator.priors), bound) is None
    peeking = Estimates(0.4 * truth + 0.6 * exact.mean)
    assert "Fisher bound" in beyond_bound(Scorecard(peeking, truth, simulator.priors), bound)


def test_the_prior_of_one_parameter_narrows_the_bound_on_another(experiment, brute_force):
    tight = {"amplitude": (0.5, 1.5), "tilt": Normal(1, 0.1)}
    simulator = experiment(bounds=tight, lmax=7, sigmas=(0.5,))
    information = brute_force(simulator).information()
    expected = np.linalg.inv(information + np.diag([0, 100]))[0, 0] ** 0.5
    assert expected < 0.994 * np.linalg.inv(information)[0, 0] ** 0.5
    assert fisher_bound(simulator).sigma["amplitude"] == pytest.approx(expected, rel=3e-3)


def test_the_ceiling_is_above_the_information_at_the_luckiest_nuisances(experiment):
    noisy = experiment(sigmas=(0, 20))
    instrument = replace(noisy.instrument, channels=noisy.instrument.channels[1:])
    doubts = {"gain": (0.5, 4), "noise_level": (0.1, 2), "beam_width": (0.2, 2)}
    uncertain = replace(noisy, instrument=instrument.doubting(**doubts))
    best = instrument.doubting(gain=(4, 4), noise_level=(0.1, 0.1), beam_width=(0.2, 0.2))
    lucky = replace(noisy, instrument=best, priors=Priors({"amplitude": (0.9, 1.1)}))
    assert fisher_bound(uncertain).ceiling[0] > fisher_bound(lucky).sigma["amplitude"] ** -2
