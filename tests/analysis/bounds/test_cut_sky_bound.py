"""The bound by Monte Carlo and on a range of multipoles, against dense matrices."""

import pickle
from dataclasses import replace

import healpy as hp
import numpy as np
import pytest

from cmbforge.analysis.classical import fisher_bound
from cmbforge.analysis.gaussian import cut_sky, monte_carlo
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.noise.coloured import ColouredNoise
from cmbforge.simulations.noise.white import WhiteNoise
from cmbforge.simulations.priors import Priors

X, _, Z = hp.pix2vec(4, np.arange(192), nest=True)
MASK = (Z + 0.3 * X > -0.1) & (np.arange(192) % 17 > 0)
TWO = {"amplitude": (0.5, 1.5), "tilt": (0.5, 1.5)}
B_MODES = {"amplitude": (0.5, 1.5), "b": (0.0, 0.1)}


def uneven(rows):
    return WhiteNoise(np.tile(0.05 * (1.2 + X) ** 2, (rows, 1)))


def stated_error(bound):
    return float(bound.method.split("Monte Carlo to ")[1].split("%")[0]) / 100


@pytest.fixture
def too_large(monkeypatch):
    """No pixel covariance can be afforded."""
    monkeypatch.setattr(cut_sky, "MOST_MODES", 0)


@pytest.mark.parametrize(
    "settings",
    [
        {"fields": "T", "bounds": TWO, "regularising_noise": 0.05, "remove_dipole": True},
        {"fields": "QU", "bounds": B_MODES, "sigmas": (0.05,)},
        {"fields": "TQU", "bounds": TWO | B_MODES, "noises": (uneven(3),)},
        {"fields": "TQU", "bounds": TWO, "sigmas": (1, 0.3), "remove_dipole": True},
    ],
    ids=["dipole", "leakage", "uneven", "channels"],
)
def test_monte_carlo_gives_the_dense_fisher_matrix(settings, too_large, experiment, brute_force):
    simulator = experiment(mask=MASK, **settings)
    bound = fisher_bound(simulator)
    assert bound.method.startswith("from the pixel covariance, by Monte Carlo")
    assert stated_error(bound) < 0.02
    expected = brute_force(simulator).fisher_sigma()
    assert list(bound.sigma.values()) == pytest.approx(expected, rel=3.5 * stated_error(bound))


@pytest.mark.parametrize("contrast", [0, 0.5])
def test_one_over_f_noise_is_exact_if_it_is_isotropic(contrast, too_large, experiment, brute_force):
    coloured = ColouredNoise(2 / (1 + np.arange(10.0))[None] ** 2, 1 + contrast * Z)
    simulator = experiment(mask=MASK, sigmas=(0.3, 0.3), noises=(coloured,))
    each = coloured.covariance(MASK) + 0.09 * np.eye(MASK.sum())
    expected = brute_force(simulator, np.kron(np.eye(2), each)).fisher_sigma()[0]
    bound = fisher_bound(simulator)
    assert bound.sigma["amplitude"] == pytest.approx(expected, rel=0.05 if contrast else 0.015)
    assert bound.method.startswith("approximate") == bool(contrast)


def test_a_nuisance_of_the_sky_is_summed_out_with_its_prior(too_large, experiment, brute_force):
    both = experiment(
        mask=MASK, sigmas=(0.3,), bounds={"amplitude": (0.5, 1.5), "tilt": (0.7, 1.3)}
    )
    one = replace(
        both, priors=Priors({"amplitude": (0.5, 1.5)}), sky_nuisances=Priors({"tilt": (0.7, 1.3)})
    )
    covariance = np.linalg.inv(brute_force(both).information() + np.diag([0, 12 / 0.6**2]))
    assert fisher_bound(one).sigma["amplitude"] == pytest.approx(covariance[0, 0] ** 0.5, rel=0.015)


def test_a_gain_and_a_template_are_corrections(too_large, experiment, brute_force, rng):
    clean = experiment(mask=MASK, sigmas=(0.05,))
    template = Template(rng.standard_normal((1, 192)).astype(np.float32), (0.0, 0.01))
    instrument = replace(clean.instrument.doubting(gain=(0.8, 1.2)), foregrounds=(template,))
    bound = fisher_bound(replace(clean, instrument=instrument))
    expected = np.hypot(brute_force(clean).fisher_sigma()[0], 2 * 0.4 / 12**0.5)
    assert bound.sigma["amplitude"] == pytest.approx(expected, rel=0.02)
    assert "the cost of the foregrounds and the gains taken from the spectra" in bound.method


def test_a_range_on_a_whole_sky_counts_its_modes(experiment):
    simulator = experiment()
    whole, part = fisher_bound(simulator), fisher_bound(simulator, multipoles=range(4, 8))
    assert part.sigma["amplitude"] == pytest.approx(np.sqrt(2 / (8**2 - 4**2)), rel=1e-3)
    assert part.method == "from the full-sky spectra from ℓ = 4 to 7"
    assert part.ceiling == whole.ceiling
    assert part.least_errors(simulator.priors) > 1.2 * whole.least_errors(simulator.priors)
    assert fisher_bound(simulator, multipoles=range(2, 10)).multipoles is None


def test_a_range_on_a_cut_sky_is_that_of_its_quadratic_sums(experiment, brute_force):
    simulator = experiment("QU", mask=MASK, sigmas=(0.1,), bounds=B_MODES)
    dense, centre = brute_force(simulator), simulator.priors.centre
    precision = np.linalg.inv(dense.covariance(centre))

    def changes():
        steps = 0.01 * np.eye(2)
        return [
            precision @ (dense.covariance(centre + s) - dense.covariance(centre)) for s in steps
        ]

    everywhere = changes()
    dense.response = dense.response * (dense.ell >= 5)
    inside = changes()
    response, variance = (np.einsum("aij,bji->ab", inside, x) / 2e-4 for x in (everywhere, inside))
    expected = np.linalg.inv(response.T @ np.linalg.solve(variance, response)).diagonal() ** 0.5
    bound = fisher_bound(simulator, multipoles=range(5, 12))
    assert list(bound.sigma.values()) == pytest.approx(expected, rel=3.5 * stated_error(bound))
    assert "from ℓ = 5 to 9" in bound.method


def test_a_parameter_that_the_maps_do_not_show_has_no_bound(too_large, experiment, brute_force):
    bound = fisher_bound(experiment(mask=MASK, sigmas=(0.3,), bounds=B_MODES))
    expected = brute_force(experiment(mask=MASK, sigmas=(0.3,))).fisher_sigma()[0]
    assert bound.sigma == {"amplitude": pytest.approx(expected, rel=0.015), "b": np.inf}


def test_the_work_is_spread_once_and_then_remembered(too_large, experiment):
    simulator, memo, calls = experiment(mask=MASK, sigmas=(0.3,)), {}, []

    def elsewhere(function, items, *, core_seconds):
        calls.append(core_seconds)
        return map(pickle.loads(pickle.dumps(function)), items)

    first = fisher_bound(simulator, spread=elsewhere, memo=memo)
    count = len(calls)
    again = fisher_bound(simulator, spread=elsewhere, memo=memo)
    assert 0 < count == len(calls)
    assert first.sigma == again.sigma == fisher_bound(simulator).sigma


def test_too_few_steps_are_owned_up_to(too_large, experiment, monkeypatch):
    monkeypatch.setattr(monte_carlo, "STEPS", (1, 2))
    method = fisher_bound(experiment(mask=MASK, sigmas=(0.05,))).method
    assert method.startswith("approximate")
    assert "still moved σ" in method


@pytest.mark.parametrize(("sigma", "budget"), [(0, 400), (0.01, 0)])
def test_the_spectra_stand_in_without_noise_or_time(
    sigma, budget, too_large, experiment, monkeypatch
):
    monkeypatch.setattr(monte_carlo, "BUDGET", budget)
    bound = fisher_bound(experiment(mask=MASK, sigmas=(sigma,)))
    assert bound.sigma["amplitude"] == pytest.approx(np.sqrt(2 / 96 / MASK.mean()), rel=1e-3)
    assert bound.method.startswith("approximate")
