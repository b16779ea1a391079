"""The sky's nuisances and a channel's factors, against the normal density of the cells."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from scipy.linalg import cho_factor, cho_solve
from scipy.special import softmax

from cmbforge.analysis.classical import baselines, classical_estimates, fisher_bound
from cmbforge.simulations.galaxy import Foreground
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.instrument.observing import Channel
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.noise.coloured import ColouredNoise
from cmbforge.simulations.noise.white import WhiteNoise, scan_variance
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.priors.normal import Normal
from cmbforge.simulations.sphere.masks import galactic_mask

NUISANCES = {
    "tilt": Normal(1, 0.5),
    "noise_level": (0.5, 1.5),
    "gain": Normal(1.1, 0.08),
    "beam_width": (0.6, 1.6),
}
SKIES = {"whole": None, "cut": galactic_mask(4, 25)}
COLOURED = ColouredNoise(np.full((1, 8), 0.2), np.ones(192))
BEAM = hp.gauss_beam(0.3, 7)[None]


def doubtful(experiment, name, fields="T", **settings):
    simulator = experiment(fields, lmax=7, **{"sigmas": (2,)} | settings)
    channel = Channel(BEAM.repeat(len(fields), 0), simulator.instrument.channels[0].noise)
    instrument, prior = replace(simulator.instrument, channels=(channel,)), {name: NUISANCES[name]}
    if name == "tilt":
        return replace(simulator, instrument=instrument, sky_nuisances=Priors(prior))
    return replace(simulator, instrument=instrument.doubting(**prior))


def covariance_of(truth, name):
    """As a function of the amplitude and the nuisance, for T."""
    regularising = truth.simulator.instrument.preparation.regularising_noise**2
    fixed = regularising * np.eye(len(truth.noise))

    def covariance(amplitude, nuisance):
        at = dict.fromkeys(NUISANCES, 1) | {name: nuisance}
        power = amplitude * (np.maximum(truth.ell, 1) / 5) ** -at["tilt"] * (truth.ell >= 2)
        power *= at["gain"] ** 2 * BEAM[0, truth.ell] ** (2 * at["beam_width"] ** 2 - 2)
        total = truth.response[:, 0] * power @ truth.response[:, 0].T
        total += fixed + at["noise_level"] ** 2 * (truth.noise - fixed)
        return truth.basis.T @ total @ truth.basis

    return covariance


@pytest.mark.parametrize("sky", SKIES)
@pytest.mark.parametrize("name", NUISANCES)
def test_the_posterior_and_the_bound_are_marginal(name, sky, experiment, brute_force):
    settings = {"mask": SKIES[sky], "regularising_noise": 0.5, "remove_dipole": sky == "cut"}
    simulator = doubtful(experiment, name, **settings)
    truth, prior = brute_force(simulator), simulator.nuisances[name]
    covariance, maps = covariance_of(truth, name), simulator.simulate(1, "test", range(4)).maps
    values = maps[:, 0, simulator.instrument.mask] @ truth.basis

    def log_posterior(amplitude, nuisance):
        factor = cho_factor(covariance(amplitude, nuisance))
        quadratic = np.sum(values.T * cho_solve(factor, values.T), axis=0)
        return prior.log_density(nuisance) - quadratic / 2 - np.log(factor[0].diagonal()).sum()

    amplitudes, nuisances = (
        low + (high - low) * (np.arange(14) + 0.5) / 14 for low, high in [(0.5, 1.5), prior.bounds]
    )
    table = np.array([[log_posterior(a, n) for n in nuisances] for a in amplitudes])
    mass = softmax(table, axis=(0, 1)).sum(axis=1)
    mean = amplitudes @ mass
    sigma = np.sqrt(amplitudes**2 @ mass - mean**2)
    exact = classical_estimates(simulator, maps)["exact"]
    assert np.abs((exact.mean[:, 0] - mean) / sigma).max() < 0.04
    assert exact.sigma[:, 0] == pytest.approx(sigma, rel=0.02)

    centre = np.array([1, prior.centre])
    steps = [covariance(*centre + s) - covariance(*centre - s) for s in 1e-3 * np.eye(2)]
    change = np.linalg.solve(covariance(*centre), np.array(steps) / 2e-3)
    information = np.einsum("aij,bji->ab", change, change) / 2 + np.diag([0, prior.sigma**-2])
    bound = fisher_bound(simulator)
    assert bound.sigma["amplitude"] == pytest.approx(np.linalg.inv(information)[0, 0] ** 0.5, 3e-3)
    assert name.replace("_", " ") in bound.method


@pytest.mark.parametrize(
    "settings",
    [
        {"fields": "TQU", "sigmas": (1,)},
        {"fields": "QU", "sigmas": (1,), "mask": SKIES["cut"]},
        {"sigmas": (0,), "noises": (WhiteNoise(4 * scan_variance(4, 5)[None]),)},
        {"sigmas": (1,), "noises": (COLOURED,)},
        {"sigmas": (1,), "noises": (COLOURED,), "mask": SKIES["cut"]},
    ],
    ids=["whole", "cut", "uneven", "coloured", "coloured and cut"],
)
def test_intervals_hold_at_every_noise_level(settings, experiment):
    simulator = doubtful(experiment, "noise_level", **settings)
    samples = simulator.simulate(2, "test", range(1500))
    found = baselines(simulator)
    exact, loud = found.estimates(samples.maps)["exact"], samples.nuisances[:, 0] > 1
    assert found.estimators["exact"].caveat is None
    for rows in (loud, ~loud):
        pulls = ((exact.mean - samples.parameters) / exact.sigma)[rows]
        assert (pulls.mean(), pulls.std()) == pytest.approx((0, 1), abs=0.11)


@pytest.mark.slow
@pytest.mark.parametrize("sky", SKIES)
def test_emcee_sums_over_more_nuisances_than_the_grid_takes(sky, experiment):
    noisy = doubtful(experiment, "noise_level", mask=SKIES[sky])
    maps = noisy.simulate(1, "test", range(3)).maps
    # T does not depend on b, so the answers must be those of the grid.
    more = replace(noisy, sky_nuisances=Priors({"b": LogUniform(0.1, 10)}))
    grid, chains = (baselines(each).estimates(maps)["exact"] for each in (noisy, more))
    assert np.abs((chains.mean - grid.mean) / grid.sigma).max() < 0.2
    assert chains.sigma == pytest.approx(grid.sigma, rel=0.12)


@pytest.mark.parametrize("sky", SKIES)
def test_behind_a_template_the_unused_measure_of_the_noise_is_a_caveat(sky, experiment, rng):
    clean = doubtful(experiment, "noise_level", mask=SKIES[sky])
    foregrounds = (Template(rng.standard_normal((1, 192)), Normal(0, 5)),)
    simulator = replace(clean, instrument=replace(clean.instrument, foregrounds=foregrounds))
    samples, found = simulator.simulate(2, "test", range(1000)), baselines(simulator)
    exact = found.estimates(samples.maps)["exact"]
    assert exact.covers(samples.parameters, 0.68).mean() == pytest.approx(0.68, abs=0.045)
    assert "noise level" in found.estimators["exact"].caveat


@pytest.mark.parametrize("factor", ["noise_level", "beam_width"])
def test_factors_of_several_channels_are_held_only_where_their_error_is_slight(factor, experiment):
    plain = experiment(sigmas=(2, 2))
    first, second = plain.instrument.channels

    def with_prior(*bounds):
        channels = (first, replace(second, nuisances=Priors({factor: bounds})))
        return replace(plain, instrument=replace(plain.instrument, channels=channels))

    assert not baselines(with_prior(0.99, 1.01)).withheld
    assert factor.replace("_", " ") in baselines(with_prior(0.3, 1.7)).withheld["exact"]
    widths = [fisher_bound(each).sigma["amplitude"] for each in (plain, with_prior(0.3, 1.7))]
    assert widths[0] < widths[1]


def test_a_foreground_that_is_no_template_leaves_no_figure_but_a_leak_test(experiment):
    class Speckle(Foreground):
        def draw(self, nuisances, beams, *, rng):
            return rng.standard_normal((beams.count, 1, 192))

    clean = experiment()
    instrument = replace(clean.instrument, foregrounds=(Speckle(),)).doubting(gain=(0.9, 1.1))
    found = baselines(replace(clean, instrument=instrument))
    assert "no rigid template" in found.withheld["exact"]
    assert not found.bound().has_figure
    assert found.bound().ceiling == pytest.approx(fisher_bound(clean).ceiling)


@pytest.mark.parametrize(("prior", "is_exact"), [(Normal(3, 1), True), (LogUniform(0.1, 9), False)])
def test_a_skewed_prior_of_a_template_is_a_caveat(prior, is_exact, experiment, rng):
    clean = experiment(sigmas=(1,))
    foregrounds = (Template(rng.standard_normal((1, 192)), prior),)
    dirty = replace(clean, instrument=replace(clean.instrument, foregrounds=foregrounds))
    assert (baselines(dirty).estimators["exact"].caveat is None) == is_exact


@pytest.mark.parametrize("even", [False, True])
def test_a_noise_with_no_covariance_makes_no_likelihood_exact(even, experiment):
    class Spiky(Noise):
        isotropic = even

        def draw(self, split, samples, *, rng):
            return rng.standard_t(5, (len(samples), 1, 192))

    found = baselines(experiment(noises=(Spiky(),)))
    assert not found.estimators["exact"].valid
    assert found.bound().method.startswith("approximate")
