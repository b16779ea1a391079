import pickle
from dataclasses import replace

import numpy as np
import pytest

from cmbforge.analysis.bands.monte_carlo import mean_windows
from cmbforge.analysis.classical import baselines, fisher_bound
from cmbforge.analysis.estimators.separated_fit import SeparatedFit
from cmbforge.analysis.separation import shared
from cmbforge.analysis.separation.beam_mismatch import beam_mismatch
from cmbforge.analysis.separation.powers import ChannelPowers, differences
from cmbforge.simulations.conventions import multipoles
from cmbforge.simulations.skies import GaussianSky
from cmbforge.simulations.sphere.transform import synthesise
from cmbforge.simulations.threads import serially

NAMES = ["ilc", "multifrequency"]


@pytest.fixture(scope="module")
def calibrated(behind_galaxy):
    simulator, memo = behind_galaxy(bounds={"amplitude": (0.5, 1.5), "b": (0.3, 2)}), {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared, "MOST_SKIES", 128)
        return simulator, baselines(simulator, memo=memo), memo


def test_both_measure_fresh_skies_with_intervals_that_hold(calibrated):
    simulator, found, _ = calibrated
    skies = simulator.simulate(1, "test", range(128))
    estimates = found.estimates(skies.maps)
    assert list(estimates) == NAMES
    for own in estimates.values():
        errors = own.mean - skies.parameters
        assert (errors.std(axis=0) < 0.7 * simulator.priors.sigma).all()
        assert (errors / own.sigma).mean(axis=0) == pytest.approx(0, abs=0.35)
        assert own.covers(skies.parameters, 0.68).mean(axis=0) == pytest.approx(0.68, abs=0.12)
        assert own.covers(skies.parameters, 0.95).mean(axis=0) == pytest.approx(0.95, abs=0.06)


def test_the_others_say_why_they_are_withheld(calibrated):
    withheld = calibrated[1].withheld
    assert withheld.keys() == {"exact", "chi2", "bandpowers"}
    assert all("no rigid template" in reason for reason in withheld.values())


def test_a_memo_spares_all_simulation_and_a_sky_is_filtered_once(calibrated, monkeypatch):
    simulator, found, memo = calibrated
    maps, calls = simulator.simulate(2, "test", range(2)).maps, []
    expected, measure = found.estimates(maps), ChannelPowers.__call__
    monkeypatch.setattr(
        ChannelPowers, "__call__", lambda *given: calls.append(1) or measure(*given)
    )
    again = baselines(simulator, memo=dict(memo), spread=None)
    again.estimators = pickle.loads(pickle.dumps(again.estimators))
    for name, own in again.estimates(maps).items():
        np.testing.assert_allclose(own.mean, expected[name].mean, rtol=1e-6)
    assert len(calls) == 1


def test_a_combination_that_is_biased_fails_its_own_check(calibrated):
    simulator, found, memo = calibrated
    separation = shared.Separation(simulator, range(24), serially, dict(memo))
    honest = found.estimators["ilc"].cleaner

    def doubling(powers):
        sky = honest(powers)
        return sky._replace(power=2 * sky.power)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shared, "MOST_SKIES", 64)
        estimator = SeparatedFit(separation, doubling, "auto")
    assert not estimator.valid
    assert "intervals for amplitude cover" in estimator.caveat


def test_two_splits_give_the_powers_of_their_mean(behind_galaxy):
    simulator, edges = behind_galaxy(), np.array([2, 8, 17])
    twice = replace(simulator.instrument, channels=simulator.instrument.channels * 2, splits=2)
    maps = simulator.simulate(3, "test", range(2)).maps
    apart = np.random.default_rng(0).standard_normal(maps.shape, np.float32)
    powers = ChannelPowers(replace(simulator, instrument=twice), edges)
    expected = powers(np.hstack([maps, maps]))
    assert expected.shape[-1] == 6
    np.testing.assert_allclose(
        powers(np.hstack([maps + apart, maps - apart])), expected, 1e-2, 1e-3
    )


def test_the_beams_mismatch_is_that_of_a_rigid_foreground(behind_galaxy):
    simulator = behind_galaxy()
    instrument, ell = simulator.instrument, multipoles(16)
    powers = ChannelPowers(simulator, np.array([8, 13, 17]))
    windows = mean_windows(powers.quadratic, np.array([16, 16]), serially)
    predicted = beam_mismatch(powers, np.einsum("bff...->bf...", windows)[powers.slots])
    sky = np.random.default_rng(0).standard_normal((64, 2, 17**2)) * ell.clip(1) ** -1.35
    maps = [synthesise(sky * each.transfer[:, ell], 8) for each in instrument.channels]
    rows = np.linalg.inv(differences(instrument))
    seen = rows @ powers(np.float32(np.hstack(maps) * instrument.mask)).mean(axis=0) @ rows.T
    incoherent = seen[:, 0, 0] / seen[:, 2, 2] - (seen[:, 0, 2] / seen[:, 2, 2]) ** 2
    assert incoherent.min() > 1e-4
    assert np.sum(predicted[:, 1:, 0] ** 2, axis=1) == pytest.approx(incoherent, rel=0.5)


class Turned(GaussianSky):
    def spectra(self, parameters):
        axis = np.stack([np.cos(2 * parameters["angle"]), np.sin(2 * parameters["angle"])], -1)
        return (axis[:, :, None] * axis[:, None])[:, None] * (np.arange(17) > 1)[:, None, None]


def test_a_parameter_of_eb_is_withheld(behind_galaxy):
    simulator = behind_galaxy(sky=Turned(), bounds={"angle": (-0.02, 0.02)})
    found = baselines(simulator)
    assert all("angle shows in EB" in found.withheld[name] for name in NAMES)
    assert not fisher_bound(simulator).has_figure


def test_the_forecast_pays_for_a_varying_index_and_the_leak_test_does_not(behind_galaxy):
    steady, varied = (fisher_bound(behind_galaxy(dust_index_rms=rms)) for rms in (0, 0.4))
    simulator = behind_galaxy()
    clear = replace(simulator, instrument=replace(simulator.instrument, foregrounds=()))
    assert varied.sigma["b"] > 1.02 * steady.sigma["b"]
    assert varied.ceiling == pytest.approx(fisher_bound(clear).ceiling)
