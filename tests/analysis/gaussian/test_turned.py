"""EB and TB, the channels' angles and splits, against the normal density of the cells."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.linalg import block_diag
from scipy.special import softmax

from cmbforge.analysis.classical import baselines, fisher_bound
from cmbforge.analysis.estimators.bandpowers import Bandpowers
from cmbforge.analysis.gaussian import cut_sky
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.skies.cmb import BirefringentSky
from cmbforge.simulations.sphere.masks import galactic_mask
from cmbforge.simulations.sphere.transform import synthesise
from cmbforge.simulations.threads import serially

LMAX = 6
THEORY = np.multiply.outer(np.arange(LMAX + 1) > 1, [[1, 0.6, 0], [0.6, 0.5, 0], [0, 0, 0]])
BAND = galactic_mask(4, 25)  # its mirror symmetries must not part E from B
SKIES = {"whole": ("QU", None), "cut": ("QU", BAND)}


@pytest.fixture
def turned(experiment):
    def build(fields, mask=None, prior=(-4, 10), sigmas=(0.5,), **priors):
        sky, bounds = BirefringentSky(fields, THEORY), {"birefringence": prior}
        plain = experiment(fields, bounds=bounds, lmax=LMAX, sigmas=sigmas, mask=mask, sky=sky)
        return replace(plain, instrument=plain.instrument.doubting(**priors))

    return build


def moments(values, mass):
    mean = mass @ values
    return mean, np.sqrt(mass @ values**2 - mean**2)


@pytest.mark.parametrize(("sky", "angle"), [("whole", 2), ("cut", 0), ("cut", 2)])
def test_the_posterior_and_the_bound_are_exact(sky, angle, turned, brute_force):
    simulator = turned(*SKIES[sky], **({"angle": (-angle, angle)} if angle else {}))
    truth, maps = brute_force(simulator), simulator.simulate(1, "test", range(4)).maps
    # A lone channel's angle and the sky's add up.
    totals = np.arange(-4 - angle, 10 + angle, 0.5) + 0.25
    likelihood = softmax(truth.log_likelihood(maps, totals[:, None]), axis=1)
    values = np.arange(-4, 10, 0.5) + 0.25
    mass = likelihood @ np.clip((angle + 0.25 - np.abs(totals[:, None] - values)) / 0.5, 0, 1)
    mean, sigma = moments(values, mass / mass.sum(axis=1, keepdims=True))

    found = baselines(simulator)
    exact = found.estimates(maps)["exact"]
    assert np.abs((exact.mean[:, 0] - mean) / sigma).max() < 0.03
    assert exact.sigma[:, 0] == pytest.approx(sigma, rel=0.02)
    assert "chi2" not in found.estimators
    expected = np.hypot(truth.fisher_sigma()[0], angle / 3**0.5)
    assert found.bound().sigma["birefringence"] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("prior", [(-4, 10), (-5, 5)])
def test_each_bound_of_a_cut_sky_has_eb_and_tb(prior, turned, brute_force, monkeypatch):
    simulator = turned("TQU", BAND, prior)
    expected = brute_force(simulator).fisher_sigma()[0]
    assert fisher_bound(simulator).sigma["birefringence"] == pytest.approx(expected, rel=0.005)
    monkeypatch.setattr(cut_sky, "MOST_MODES", 0)
    bound = fisher_bound(simulator)
    assert "Monte Carlo" in bound.method
    assert bound.sigma["birefringence"] == pytest.approx(expected, rel=0.03)


def test_band_powers_measure_birefringence(turned):
    simulator = turned("TQU", BAND)
    samples = simulator.simulate(1, "test", range(600))
    estimator = Bandpowers(GaussianModel(simulator), "auto", range(12), serially, {})
    found = estimator.estimate(estimator.measure(samples.maps))
    exact = baselines(simulator).estimates(samples.maps)["exact"]
    assert found.covers(samples.parameters, 0.68).mean() == pytest.approx(0.68, abs=0.06)
    errors = [np.mean((each.mean - samples.parameters) ** 2) ** 0.5 for each in (found, exact)]
    assert errors[0] == pytest.approx(errors[1], rel=0.15)


def test_a_foreground_tells_the_channels_angles_from_the_skys(turned, brute_force, rng):
    clean = turned("QU", prior=(-5, 5), sigmas=(0.5, 0.3), angle=(-6, 6))
    shape = synthesise(rng.standard_normal((1, 2, (LMAX + 1) ** 2)), 4)[0]
    dust = Template(np.concatenate([0.1 * shape, 0.3 * shape]).astype(np.float32), (1, 1))
    simulator = replace(clean, instrument=replace(clean.instrument, foregrounds=(dust,)))

    truth = brute_force(clean)
    precision, signal = np.linalg.inv(truth.covariance([0])), truth.covariance([0]) - truth.noise
    rate, still = np.kron(np.radians([[0, -2], [2, 0]]), np.eye(192)), np.zeros((384, 384))
    rates = [block_diag(rate, rate), block_diag(rate, still), block_diag(still, rate)]
    change = np.array([precision @ (each @ signal + signal @ each.T) for each in rates])
    means = np.array([np.zeros(768), *(each @ dust.template.ravel() for each in rates[1:])])
    known = np.einsum("aij,bji->ab", change, change) / 2 + np.diag([0, 1 / 12, 1 / 12])
    for each, information in [(clean, known), (simulator, known + means @ precision @ means.T)]:
        found = baselines(each)
        expected = np.linalg.inv(information)[0, 0] ** 0.5
        assert found.bound().sigma["birefringence"] == pytest.approx(expected, rel=0.02)
        assert "polarisation angles" in found.withheld["exact"]
        assert not found.estimators


def test_an_angle_that_is_fixed_away_from_zero_has_no_likelihood(turned):
    assert "angle" in baselines(turned("QU", angle=(1, 1))).withheld["exact"]


def test_splits_hold_the_information_of_the_whole_data(turned, rng):
    whole = turned("QU", angle=(-4, 4), gain=(0.8, 1.2))
    dust = Template(0.1 * synthesise(rng.standard_normal((1, 2, 25), np.float32), 4)[0], (0, 2))
    whole = replace(whole, instrument=replace(whole.instrument, foregrounds=(dust,)))
    split = replace(whole, instrument=whole.instrument.split_into(3))
    assert fisher_bound(split).sigma == pytest.approx(fisher_bound(whole).sigma, rel=1e-3)
