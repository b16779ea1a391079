from functools import partial

import numpy as np
import pytest

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.spectra.cosmology import cmb_spectra
from cmbforge.simulations.spectra.emulator import SpectrumEmulator, relative_error

BOUNDS = {
    "tau": (0.03, 0.08),
    "ns": (0.9, 1.0),
    "r": (0.0, 0.1),
    "H0": (60.0, 75.0),
    "ombh2": (0.02, 0.024),
    "omch2": (0.1, 0.14),
}
CENTRE = {name: np.mean(bounds) for name, bounds in BOUNDS.items()} | {"r": 0.0}


def toy(values):
    tau, ns, r, hubble, baryons, dark = (CENTRE | values).values()
    ell = np.arange(2, 21)
    phase = ell * (tau * np.sqrt(dark + baryons) / baryons) ** (1 / 3) / 8
    tensors = r * (ell / 50) ** (-r / 8) / ell**2
    spectra = np.zeros((21, 3, 3))
    spectra[2:, 0, 0] = ell ** (ns - 3) * np.exp(-2 * tau) * (1 + hubble / 70 / ell) + tensors
    spectra[2:, 1, 1] = tau**2 * (1.2 + np.cos(phase)) / ell**2 + 1e-3 * tensors
    spectra[2:, 2, 2] = tau * tensors
    cross = 0.8 * np.cos(phase) * np.sqrt(spectra[2:, 0, 0] * spectra[2:, 1, 1])
    spectra[2:, 0, 1] = spectra[2:, 1, 0] = cross
    return spectra


@pytest.mark.parametrize("names", [["tau"], ["r"], ["ns", "omch2"], list(BOUNDS)])
def test_fresh_points_are_within_tolerance_after_a_round_trip(names, rng):
    fitted = SpectrumEmulator.fit(toy, {name: BOUNDS[name] for name in names})
    emulator = SpectrumEmulator.from_arrays(names, fitted.arrays())
    values = {name: rng.uniform(*BOUNDS[name], 200) for name in names}
    truth = np.stack([toy({name: values[name][i] for name in names}) for i in range(200)])
    spectra = emulator(values)
    assert relative_error(spectra, truth) < 0.005
    np.testing.assert_array_equal(spectra == 0, truth == 0)
    assert np.linalg.eigvalsh(spectra).min() >= 0


def test_b_vanishes_with_r():
    emulator = SpectrumEmulator.fit(toy, {"r": BOUNDS["r"]})
    spectra = emulator({"r": np.array([0, 1e-6])})
    assert not spectra[0, :, 2].any()
    np.testing.assert_allclose(spectra[1], toy({"r": 1e-6}), rtol=0.005)


def test_no_bounds_give_one_fixed_spectrum():
    spectra = SpectrumEmulator.fit(toy, {})({"amplitude": np.ones(3)})
    np.testing.assert_allclose(spectra, [toy({})] * 3)


def test_the_corners_go_first_through_the_callers_map():
    rounds = []

    def recording_map(function, points):
        rounds.append(points)
        return map(function, points)

    SpectrumEmulator.fit(toy, {"tau": (0.03, 0.08)}, map=recording_map)
    assert rounds[0] == [{"tau": 0.03}, {"tau": 0.08}]


def test_what_cannot_be_interpolated_is_refused():
    with pytest.raises(InputError, match="narrow the prior"):
        SpectrumEmulator.fit(lambda at: toy(at) * (1 + (at["ns"] > 0.93)), {"ns": (0.9, 1)})
    with pytest.raises(InputError, match="widen the prior"):
        SpectrumEmulator.fit(toy, {"ns": (0.9, 1)})({"ns": np.array([1.1])})


@pytest.mark.slow
def test_tau_matches_camb():
    camb = partial(cmb_spectra, "planck2018", 47, hold="As", lensing=False)
    emulator = SpectrumEmulator.fit(camb, {"tau": (0.03, 0.08)})
    assert relative_error(emulator({"tau": np.array([0.0485])})[0], camb({"tau": 0.0485})) < 0.005
