"""Skies that reach the limit of the grid, or go beyond it."""

from dataclasses import replace

import numpy as np
import pytest

from cmbforge.analysis.classical import baselines, classical_estimates, fisher_bound
from cmbforge.simulations.skies.cmb import CmbSky


def flat_sky(fields, lmax, power):
    theory = np.zeros((lmax + 1, 3, 3))
    theory[2:] = power * np.array([[1, 0.3, 0], [0.3, 1, 0], [0, 0, 0.5]])
    return CmbSky(fields, theory)


def assert_calibrated(simulator, count):
    samples = simulator.simulate(1, "test", range(count))
    exact = classical_estimates(simulator, samples.maps)["exact"]
    pulls = (exact.mean - samples.parameters) / exact.sigma
    assert abs(pulls.mean()) < 0.1 + 3 / np.sqrt(count)
    assert pulls.std() == pytest.approx(1, abs=2.5 / np.sqrt(count))


@pytest.mark.slow
@pytest.mark.parametrize("fields", ["T", "QU"])
def test_intervals_hold_where_the_fit_gathers_the_noise_into_few_modes(fields, experiment):
    sky = flat_sky(fields, 95, 5e-4)
    assert_calibrated(experiment(fields, nside=32, lmax=95, sigmas=(1,), sky=sky), 600)


@pytest.mark.slow
def test_intervals_hold_below_the_multipoles_that_aliasing_spoils(experiment):
    simulator = experiment(nside=32, lmax=140)
    (channel,) = simulator.instrument.channels
    beam = replace(channel, transfer=np.exp(-((np.arange(141)[None] / 50) ** 2)))
    simulator = replace(simulator, instrument=replace(simulator.instrument, channels=(beam,)))
    assert "misses" in baselines(simulator).estimators["exact"].caveat
    assert_calibrated(simulator, 400)


def test_a_small_aliased_sky_has_the_bound_of_its_cells(experiment, brute_force):
    simulator = experiment("QU", nside=2, lmax=12, bounds={"b": (0.5, 1.5)})
    sigma = brute_force(simulator).fisher_sigma()[0]
    assert fisher_bound(simulator).sigma["b"] == pytest.approx(sigma, rel=0.01)
    assert_calibrated(simulator, 1000)


@pytest.mark.parametrize("fields", ["QU", "TQU"])
def test_many_aliased_multipoles_count_as_noise(fields, experiment, brute_force, monkeypatch):
    monkeypatch.setattr("cmbforge.analysis.gaussian.cut_sky.MOST_MODES", 0)  # as at a higher nside

    def theory(parameters):
        spectra = np.tile(flat_sky(fields, 30, 1).theory, (len(parameters["b"]), 1, 1, 1))
        spectra[:, 2:6, 2, 2] = 30 * parameters["b"][:, None]
        return spectra

    simulator = experiment(fields, lmax=30, bounds={"b": (0, 1)}, sky=CmbSky(fields, theory))
    sigma = brute_force(simulator).fisher_sigma()[0]
    assert sigma > 1.2 * 0.5 * np.sqrt(2 / 32)  # which it would be without them
    assert fisher_bound(simulator).sigma["b"] == pytest.approx(sigma, rel=0.05)


def test_few_aliased_multipoles_that_matter_leave_no_figure(experiment):
    def theory(parameters):
        spectra = np.tile(flat_sky("QU", 110, 1).theory, (len(parameters["b"]), 1, 1, 1))
        spectra[:, 2:, 2, 2] = 1e-4 * parameters["b"][:, None]
        return spectra

    sky = CmbSky("QU", theory)
    bound = fisher_bound(experiment("QU", nside=32, lmax=110, bounds={"b": (0, 1)}, sky=sky))
    assert np.isnan(bound.sigma["b"])
    assert "from 96 to 110 alias" in bound.method
