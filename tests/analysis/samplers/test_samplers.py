from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, truncnorm

from cmbforge.analysis.classical import classical_estimates
from cmbforge.analysis.marginals import LEVELS, Estimates
from cmbforge.analysis.samplers.grid import GridSampler
from cmbforge.analysis.samplers.mcmc import EmceeSampler
from cmbforge.simulations.priors import Priors


@dataclass
class Normal:
    """A likelihood whose statistics are its own centre."""

    covariance: np.ndarray
    best_fit: bool = False

    def at(self, points):
        def log_likelihood(centres):
            offsets = points - centres[:, None]
            return -np.sum(offsets @ np.linalg.inv(self.covariance) * offsets, axis=-1) / 2

        return log_likelihood


def unit_priors(count):
    return Priors({f"x{number}": (0.0, 1.0) for number in range(count)})


def correlated(sigma, correlation):
    return np.outer(sigma, sigma) * np.where(np.eye(len(sigma)), 1, correlation)


@given(st.floats(0, 1), st.floats(-4, 1))
def test_grid_gives_a_truncated_normal_of_any_width(centre, log_sigma):
    sigma = 10**log_sigma
    found = GridSampler(Normal(np.array([[sigma**2]])), unit_priors(1))(np.array([[centre]]))
    truth = truncnorm(-centre / sigma, (1 - centre) / sigma, centre, sigma)
    assert found.mean[0, 0] == pytest.approx(truth.mean(), abs=0.003 * truth.std())
    assert found.sigma[0, 0] == pytest.approx(truth.std(), rel=0.003)
    assert truth.cdf(found.quantiles[0, 0]) == pytest.approx(LEVELS, abs=0.001)


@pytest.mark.parametrize("correlation", [0, 0.9, -0.97])
@pytest.mark.parametrize("best_fit", [False, True])
def test_grid_resolves_a_narrow_ellipse(correlation, best_fit, rng):
    sigma, centres = np.array([0.001, 0.005]), rng.uniform(0.1, 0.9, (200, 2))
    found = GridSampler(Normal(correlated(sigma, correlation), best_fit), unit_priors(2))(centres)
    assert np.abs((found.mean - centres) / sigma).max() < (0.2 if best_fit else 0.01)
    assert np.abs(found.sigma / sigma - 1).max() < 0.01
    assert np.abs((found.interval(0.95)[..., 1] - centres) / sigma - 1.96).max() < 0.04
    assert np.corrcoef(found.samples[0].T)[0, 1] == pytest.approx(correlation, abs=0.05)


def test_grid_withholds_a_ridge_that_it_cannot_resolve():
    sampler = GridSampler(Normal(correlated([0.05, 0.04], 0.99999)), unit_priors(2))
    assert sampler(np.array([[0.5, 0.4]])).answered.size == 0


def test_emcee_keeps_the_maps_apart(rng):
    sigma, centres = np.array([0.01, 0.03, 0.002]), rng.uniform(0.2, 0.8, (5, 3))
    found = EmceeSampler(Normal(correlated(sigma, 0.7)), unit_priors(3))(centres)
    assert np.abs((found.mean - centres) / sigma).max() < 0.15
    assert np.abs(found.sigma / sigma - 1).max() < 0.1


def test_emcee_withholds_chains_that_do_not_mix():
    class Needles:
        best_fit = False

        def at(self, points):
            wells = 1e4 * np.cos(2 * np.pi * (50 * points[..., 0]) ** 2)
            return lambda centres: wells + np.zeros((len(centres), 1))

    assert EmceeSampler(Needles(), unit_priors(1))(np.zeros((2, 1))).answered.size == 0


@pytest.mark.slow
def test_emcee_agrees_with_the_grid_on_maps(experiment):
    simulator = experiment("TQU", bounds={"amplitude": (0.5, 1.5), "tilt": (0, 2)}, sigmas=(1,))
    maps = simulator.simulate(1, "test", range(6)).maps
    chains = classical_estimates(simulator, maps, sampler="emcee")
    for name, grid in classical_estimates(simulator, maps).items():
        assert np.abs((chains[name].mean - grid.mean) / grid.sigma).max() < 0.2
        assert chains[name].sigma == pytest.approx(grid.sigma, rel=0.12)


def test_summaries_of_quasi_random_draws():
    draws = 3 + 2 * norm.ppf((np.arange(512) + 0.5) / 512)[None, ::-1, None]
    found = Estimates.of(draws)
    assert found.sigma[0, 0] == pytest.approx(2, rel=2e-3)
    assert found.interval(0.68)[0, 0] == pytest.approx(norm.interval(0.68, 3, 2), abs=1e-3)
    assert found.ranks(np.array([[norm.ppf(0.37, 3, 2)]])) == 7
    assert Estimates.of(np.ones((4, 2))).interval(0.68) is None
