import camb
import numpy as np
import pytest

from cmbforge import load_experiment
from cmbforge.platform.assembly import build_instrument, build_simulator
from cmbforge.simulations.instrument.sensitivity import error_bars
from cmbforge.simulations.spectra.cosmology import COSMOLOGIES
from cmbforge.simulations.spectra.emulator import SpectrumEmulator

SKY = {"fields": "QU", "nside": 8, "priors": {"r": [0, 0.04]}}


def test_the_error_bars_are_those_of_all_channels_together():
    channels = [
        {"frequency_ghz": 90, "beam_arcmin": 300, "noise": {"uk_arcmin": 3}},
        {"frequency_ghz": 150, "beam_arcmin": 100, "noise": {"uk_arcmin": 6}},
    ]
    settings = {"sky": SKY, "instrument": {"channels": channels, "mask": {"fsky": 0.25}}}
    errors = error_bars(build_instrument(load_experiment(settings), {}))
    ell, arcmin = np.arange(2, 24), np.radians(1 / 60)
    weight = sum(
        np.exp(-(ell * (ell + 1) - 4) * (beam * arcmin) ** 2 / np.log(256)) / (depth * arcmin) ** 2
        for beam, depth in [(300, 3), (100, 6)]
    )
    np.testing.assert_allclose(errors.noise[2:, 1:].T, [1 / weight] * 2, rtol=0.01)
    assert np.isinf(errors.noise[:, 0]).all()
    assert errors.sky_fraction == pytest.approx(0.25, abs=0.03)


@pytest.mark.slow
def test_scalars_tensors_and_lensing_add_up_to_cambs_spectra():
    sky = SKY | {"fields": "TQU", "lensing": True, "nuisance": {"a_lens": [0, 1]}}
    emulated = build_simulator(load_experiment({"sky": sky})).sky
    spectra = emulated.spectra({"r": np.array([0.027, 0]), "a_lens": np.array([1.0, 0])})
    parameters = camb.set_params(**COSMOLOGIES["planck2018"] | {"r": 0.027}, WantTensors=True)
    parameters.set_for_lmax(2500, lens_potential_accuracy=1)
    expected = camb.get_results(parameters).get_total_cls(23, "muK", raw_cl=True)
    np.testing.assert_allclose(spectra[0].diagonal(0, 1, 2), expected[:, :3], rtol=0.02)
    assert not spectra[1, :, 2].any()


def test_the_tables_of_earlier_releases_hold_their_tensors_and_need_no_camb(monkeypatch):
    monkeypatch.setattr(camb, "get_results", None)
    present = np.ones((2, 24, 3), bool)
    present[0, :, 2] = False
    arrays = np.array([[0, 0.04]]), np.zeros((1, 1), int), np.zeros((1, 2, 24, 4)), present
    tables = {f"emulator/{k}": v for k, v in SpectrumEmulator(("r",), *arrays).arrays().items()}
    sky = build_simulator(load_experiment({"sky": SKY}), tables).sky
    np.testing.assert_allclose(sky.spectra({"r": np.array([0.01])})[0, 5], np.diag([1, 0.25]))
