import healpy as hp
import numpy as np
import pytest
from scipy.linalg import block_diag

from cmbforge.analysis.classical import baselines, classical_estimates, fisher_bound
from cmbforge.analysis.estimators.exact import Exact
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise.coloured import ColouredNoise
from cmbforge.simulations.noise.dense import DenseNoise
from cmbforge.simulations.noise.library import NoiseLibrary
from cmbforge.simulations.noise.white import WhiteNoise, scan_variance
from cmbforge.simulations.skies.cmb import CmbSky
from cmbforge.simulations.skies.peak import PeakSky
from cmbforge.simulations.sphere.masks import cap_mask, galactic_mask

TWO = {"amplitude": (0.5, 1.5), "tilt": (0.0, 2.0)}
RAGGED = np.random.default_rng(0).random(192) < 0.6


def assert_same_likelihood(simulator, truth, rng, tolerance):
    maps = simulator.simulate(1, "test", range(4)).maps
    points = simulator.priors.draw(5, rng=rng)
    likelihood = baselines(simulator).estimators["exact"].likelihood
    ours = likelihood.at(points)(likelihood.statistics(likelihood.measure(maps)))
    expected = truth.log_likelihood(maps, points)
    assert np.ptp(expected, axis=1).min() > 0.5
    assert np.ptp(ours - expected, axis=1).max() < tolerance


@pytest.mark.parametrize(
    "settings",
    [
        {"fields": "T", "sigmas": (0.5, 0.3), "remove_dipole": True},
        {"fields": "QU", "sigmas": (0,), "regularising_noise": 0.2},
        {"fields": "TQU", "sigmas": (0.2,)},
    ],
)
def test_full_sky_likelihood_is_the_pixel_density(settings, experiment, brute_force, rng):
    simulator = experiment(bounds=TWO, lmax=7, **settings)
    assert_same_likelihood(simulator, brute_force(simulator), rng, 0.1)


@pytest.mark.parametrize(
    "settings",
    [
        {"fields": "T", "sigmas": (1, 0.5), "mask": RAGGED, "remove_dipole": True},
        {"fields": "T", "sigmas": (1,), "mask": RAGGED, "lmax": 14},
        {"fields": "QU", "sigmas": (0.5,), "mask": cap_mask(4, 0.4)},
        {"fields": "TQU", "sigmas": (0.5,), "mask": galactic_mask(4, 25), "remove_dipole": True},
        {"fields": "T", "noises": (WhiteNoise(scan_variance(4, 5)[None]),)},
    ],
)
def test_cut_sky_likelihood_and_bound_are_those_of_the_pixel_density(
    settings, experiment, brute_force, rng
):
    simulator = experiment(bounds=TWO, **settings)
    truth = brute_force(simulator)
    assert_same_likelihood(simulator, truth, rng, 0.15)
    assert list(fisher_bound(simulator).sigma.values()) == pytest.approx(
        truth.fisher_sigma(), rel=2e-3
    )


def test_correlated_noise_in_two_channels(experiment, brute_force, rng):
    root = rng.standard_normal((192, 30)) / 3
    matrix = root @ root.T
    simulator = experiment(bounds=TWO, sigmas=(1, 2), noises=(DenseNoise(matrix, 1),), mask=RAGGED)
    kept = matrix[np.ix_(RAGGED, RAGGED)]
    noise = block_diag(*(kept + sigma**2 * np.eye(len(kept)) for sigma in (1, 2)))
    assert_same_likelihood(simulator, brute_force(simulator, noise), rng, 0.15)


def test_noiseless_amplitude_has_the_inverse_gamma_posterior(experiment):
    """With B identically zero, only the E modes count."""
    theory = np.zeros((10, 3, 3))
    theory[2:, 1, 1] = 3.0
    simulator = experiment("QU", sky=CmbSky("QU", theory), bounds={"amplitude": (0.1, 5.0)})
    alm = np.zeros((3, hp.Alm.getsize(9)), complex)
    alm[1, hp.Alm.getidx(9, np.arange(2, 10), 0)] = 6.0
    maps = hp.reorder(hp.alm2map(alm, 4)[1:], r2n=True)[None].astype(np.float32)
    modes, total = 96, 8 * 6.0**2 / 3.0

    found = classical_estimates(simulator, maps)
    assert found["exact"].mean[0, 0] == pytest.approx(total / (modes - 4), rel=1e-4)
    sigma = total / (modes - 4) / np.sqrt(modes / 2 - 3)
    assert found["exact"].sigma[0, 0] == pytest.approx(sigma, rel=1e-3)
    counts = 2 * np.arange(2, 10) + 1
    assert found["chi2"].mean[0, 0] == pytest.approx(np.sum(12**2 / counts) / total, rel=2e-3)
    assert fisher_bound(simulator).sigma["amplitude"] == pytest.approx(2.55 * np.sqrt(2 / modes))


@pytest.mark.parametrize(
    "settings",
    [
        {"fields": "QU", "mask": cap_mask(4, 0.6), "lmax": 6},
        {
            "fields": "T",
            "sigmas": (1, 2),
            "noises": (ColouredNoise(np.ones((1, 10)), np.ones(192)),),
        },
        {"sigmas": (1,), "noises": (ColouredNoise(np.ones((1, 10)), scan_variance(4, 4)),)},
    ],
    ids=["noiseless with more cells than modes", "coloured", "coloured and uneven"],
)
def test_exact_posteriors_are_calibrated(settings, experiment):
    simulator = experiment(**settings)
    samples = simulator.simulate(2, "test", range(2000))
    exact = classical_estimates(simulator, samples.maps)["exact"]
    pulls = (exact.mean - samples.parameters) / exact.sigma
    assert abs(pulls.mean()) < 0.08
    assert pulls.std() == pytest.approx(1, abs=0.06)
    assert exact.covers(samples.parameters, 0.68).mean() == pytest.approx(0.68, abs=0.035)


@pytest.mark.slow
def test_peak_position_is_found_as_well_as_the_paper_found_it(experiment):
    simulator = experiment(nside=16, lmax=47, sky=PeakSky("T", 47), bounds={"ell_p": (5, 20)})
    samples = simulator.simulate(3, "test", range(1500))
    found = classical_estimates(simulator, samples.maps)
    percent = {k: 100 * np.abs(v.mean / samples.parameters - 1).mean() for k, v in found.items()}
    assert percent["chi2"] == pytest.approx(0.7, abs=0.08)
    assert found["exact"].sigma.mean() == pytest.approx(
        fisher_bound(simulator).sigma["ell_p"], rel=0.02
    )


def test_large_masked_maps_get_an_approximate_bound_alone(experiment):
    large = experiment(nside=64, lmax=100, mask=cap_mask(64, 0.25))
    with pytest.raises(Withheld, match="too large"):
        Exact(GaussianModel(large), "auto")
    bound = fisher_bound(large)
    assert "f_sky" in bound.method
    assert bound.sigma["amplitude"] == pytest.approx(np.sqrt(2 / 0.25 / (101**2 - 4)), rel=0.02)


def test_a_parameter_that_the_maps_do_not_show_has_no_bound(experiment):
    sigma = fisher_bound(experiment(bounds={"amplitude": (0.5, 1.5), "b": (0, 2)})).sigma
    assert sigma == {"amplitude": pytest.approx(np.sqrt(2 / 96)), "b": np.inf}


def test_only_estimators_with_true_error_bars_answer_for_an_observed_map(experiment, rng):
    white = experiment()
    library = experiment(noises=(NoiseLibrary(rng.standard_normal((9, 1, 192))),))
    maps = white.simulate(1, "test", range(1)).maps
    assert list(baselines(white).estimates(maps)) == ["exact"]
    assert baselines(library).estimates(maps) == {}


def test_maps_of_another_shape_are_refused(experiment):
    with pytest.raises(InputError, match="shaped"):
        classical_estimates(experiment(), np.zeros((1, 2, 192), np.float32))
