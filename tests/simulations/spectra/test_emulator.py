from functools import partial

import numpy as np
import pytest

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.spectra.cosmology import cmb_spectra
from cmbforge.simulations.spectra.emulator import SpectrumEmulator
from cmbforge.simulations.spectra.error_bars import ErrorBars
from cmbforge.simulations.spectra.fitting import fit_emulator

BOUNDS = {
    "tau": (0.03, 0.08),
    "ns": (0.9, 1.0),
    "r": (0.05, 0.1),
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


def fit(names, function=toy, skies=1.0, noise=0.0):
    """The emulator for the errors of that many skies, and the points that it asked for."""
    asked = []

    def run(points):
        asked.extend(points)
        return map(function, points)

    errors = ErrorBars(np.full((21, 3), noise), skies)
    return fit_emulator(run, {name: BOUNDS[name] for name in names}, errors), asked


def chi(spectra, truth):
    """The root of the χ² of one noiseless sky, which bounds the shift of any parameter in σ."""
    ratio = np.linalg.pinv(truth, hermitian=True) @ (spectra - truth)
    return np.sqrt(np.einsum("l,...lij,...lji", np.arange(truth.shape[-3]) + 0.5, ratio, ratio))


@pytest.mark.parametrize("skies", [1, 100])
@pytest.mark.parametrize("names", [["tau"], ["r"], ["ns", "omch2"], list(BOUNDS)])
def test_fresh_points_shift_no_parameter_after_a_round_trip(names, skies, rng):
    emulator = SpectrumEmulator.from_arrays(names, fit(names, skies=skies)[0].arrays())
    values = {name: rng.uniform(*BOUNDS[name], 100) for name in names}
    spectra = emulator(values)
    for number, found in enumerate(spectra):
        point = {name: values[name][number] for name in names}
        truth = toy(point)
        slopes = [toy(point | {name: point[name] * 1.0001}) - truth for name in names]
        ratios = np.linalg.pinv(truth, hermitian=True) @ np.array([found - truth, truth, *slopes])
        products = skies * np.einsum("l,alij,blji->ab", np.arange(21) + 0.5, ratios, ratios)
        score, fisher = products[0, 1:], products[1:, 1:]
        assert score @ np.linalg.solve(fisher, score) < 0.1**2
        np.testing.assert_array_equal(found == 0, truth == 0)
    assert np.linalg.eigvalsh(spectra).min() >= 0


def test_smaller_errors_take_more_runs_and_share_the_first():
    names = ["tau", "ns", "ombh2", "omch2"]
    noisy, precise = fit(names, noise=1.0)[1], fit(names, skies=1e4)[1]
    assert len(precise) > 2 * len(noisy)
    assert precise[: len(noisy)] == noisy


def test_no_bounds_give_one_fixed_spectrum():
    emulator, asked = fit([])
    np.testing.assert_allclose(emulator({"amplitude": np.ones(3)}), [toy({})] * 3)
    assert asked == [{}]


@pytest.mark.parametrize("names", [["ns"], ["ns", "H0", "omch2"]])
def test_what_cannot_be_interpolated_is_refused_early(names, rng):
    with pytest.raises(InputError, match="narrow the prior on ns") as refusal:
        fit(names, lambda at: toy(at) * rng.uniform(1, 1.5))
    assert int(str(refusal.value).split()[1]) < 150


def test_nothing_is_extrapolated():
    with pytest.raises(InputError, match="widen the prior"):
        fit(["ns"])[0]({"ns": np.array([1.1])})


def test_the_two_surfaces_of_earlier_releases_are_mixed_linearly_in_r():
    coefficients = np.zeros((2, 2, 1, 4))
    coefficients[0, 1, 0, :3] = np.log(3)
    coefficients[1, 1, 0, 2] = 0.1  # its polynomial is 1 at a quarter of r's range
    present = np.array([[[True, True, False]], [[True, True, True]]])
    tables = [np.array([[0, 0.4]]), np.array([[0], [1]]), coefficients, present]
    spectra = SpectrumEmulator(("r",), *tables)({"r": np.array([0, 0.1])})[:, 0]
    np.testing.assert_allclose(
        spectra, [np.diag([1, 1, 0]), np.diag([1.5, 1.5, 0.75 * np.exp(0.1)])]
    )


@pytest.mark.slow
def test_tau_matches_camb():
    camb = partial(cmb_spectra, "planck2018", 47, hold="As", lensing=False)
    errors = ErrorBars(np.zeros((48, 3)))
    emulator = fit_emulator(partial(map, camb), {"tau": (0.03, 0.08)}, errors)
    assert chi(emulator({"tau": np.array([0.0485])})[0], camb({"tau": 0.0485})) < 0.01
