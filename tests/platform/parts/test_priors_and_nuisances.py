"""Priors and nuisances, from an experiment's settings to its maps."""

from itertools import permutations

import camb
import healpy as hp
import numpy as np
import pytest
import xarray

from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import experiment_yaml, load_experiment
from cmbforge.platform.run import run
from cmbforge.platform.simulate import simulate
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.priors.normal import Normal
from cmbforge.simulations.priors.uniform import Uniform
from cmbforge.simulations.spectra.cosmology import COSMOLOGIES


def drawn(*changes, count=20):
    simulator = build_simulator(load_experiment("peak-t", ["sky.nside=8", *changes]))
    return simulator.simulate(1, "train", range(count))


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (["={normal: [0.05, 0.01]}"], Normal(0.05, 0.01)),
        (["={Normal: [0.05, 0.02], bounds: [0.02, 0.1]}"], Normal(0.05, 0.02, (0.02, 0.1))),
        ([".normal=[0.05, 0.02]", ".bounds=[0.02, 0.1]"], Normal(0.05, 0.02, (0.02, 0.1))),
        (["={normal: [1, 2], bounds: [0, 1]}", "={log_uniform: [1, 2]}"], LogUniform(1, 2)),
        (["={log_uniform: [1, 2]}", "=[3, 4]"], Uniform(3, 4)),
        (["={normal: [1, 2], bounds: [0, 1]}", "={normal: [5, 1]}"], Normal(5, 1)),
        (["={normal: [0, 2], bounds: [0, null]}"], Normal(0, 2, (0, 8))),
        (["={uniform: [3, 4]}"], Uniform(3, 4)),
        ([".0=0.01"], Uniform(0.01, 0.08)),
    ],
)
def test_a_prior_replaces_the_inherited_one_and_reads_back(changes, expected, tmp_path):
    experiment = load_experiment("tau", [f"sky.priors.tau{change}" for change in changes])
    (tmp_path / "again.yaml").write_text(experiment_yaml(experiment))
    assert str(experiment.priors["tau"]) == str(expected)
    assert load_experiment(tmp_path / "again.yaml").resolved() == experiment.resolved()


@pytest.mark.parametrize(("first", "second"), list(permutations(["calibration", "nuisance.gain"])))
def test_either_name_of_the_gain_changes_the_other(first, second):
    base = load_experiment("tau", {f"instrument.{first}": [0.9, 1.1]})
    for value in (None, (0.8, 1.2)):
        changes = {f"instrument.{first}": [0.9, 1.1], f"instrument.{second}": value}
        assert load_experiment("tau", changes).instrument.nuisance.gain == value
        assert load_experiment(base, changes).instrument.nuisance.gain == value


def test_the_same_model_in_capitals_keeps_the_inherited_priors():
    both = load_experiment("tau", {"sky": {"model": "CMB", "priors": {"r": [0, 1]}}})
    assert both.priors.names == ["tau", "r"]


def test_a_parameter_can_change_its_role():
    swapped = load_experiment("peak-qu", ["sky.nuisance.ell_p_b=[5, 9]"])
    back = load_experiment(swapped, ["sky.priors.ell_p_b=[5, 20]"])
    assert (swapped.priors.names, swapped.sky_nuisances.names) == (["ell_p_e"], ["ell_p_b"])
    assert back.resolved() == load_experiment("peak-qu").resolved()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sky.priors.tau={normla: [1, 2]}", "did you mean 'normal'"),
        ("sky.priors.tau={normal: 1}", "a pair of numbers"),
        ("sky.priors.tau={normal: [yes, 1]}", "a pair of numbers"),
        ("sky.priors.tau={normal: [1, -1]}", "In sky.priors.tau, a normal .* positive"),
        ("sky.priors.tau={normal: [1, 1], limits: [0, 2]}", "limits"),
        ("sky.priors.tau={normal: [1, 1], log_uniform: [1, 2]}", "exclude each other"),
        ("sky.priors.tau={log_uniform: [0, 1]}", "above 0"),
        ("sky.priors.amplitude={normal: [1, 0.3]}", "reaches 4 σ"),
        ("sky={priors: {r: [0, 1]}, nuisance: {r: [0, 1]}}", "in both"),
        ("sky.nuisance.alens=[0, 1]", "did you mean 'a_lens'"),
        ("sky.nuisance.a_lens=[-1, 1]", "at 0 or above"),
        ("sky={fields: T, nuisance: {a_lens: [0, 1]}}", "QU or TQU"),
        ("instrument.nuisance.noise=[0.9, 1.1]", "did you mean 'noise_level'"),
        ("instrument.nuisance.noise_level=[0.9, 1.1]", "with no noise"),
        ("instrument={pixel_window: true, nuisance: {beam_width: [0.9, 1.1]}}", "with no beam"),
        ("instrument={beam_arcmin: 30, nuisance: {beam_width: [29, 31]}}", "is a factor"),
        ("instrument.calibration=[-0.01, 0.01]", "is a factor"),
        ("instrument.noise={variance_map: v.fits, scan_contrast: 4}", "does nothing"),
    ],
)
def test_a_mistake_is_named_before_camb_runs(change, message, monkeypatch):
    monkeypatch.setattr(camb, "get_results", None)
    with pytest.raises(InputError, match=message):
        build_simulator(load_experiment("tau", [change]))


def test_each_map_has_the_gain_and_the_noise_level_that_are_stored_with_it():
    channels = "[{noise: {sigma: 1e-2}}, {noise: {sigma: 2}, nuisance: {noise_level: [0.5, 2]}}]"
    sky = drawn().maps[:, 0]
    seen = drawn(f"instrument={{channels: {channels}, nuisance: {{gain: {{normal: [1, 0.1]}}}}}}")
    first, second, level = seen.nuisances.T

    np.testing.assert_allclose((seen.maps[:, 0] * sky).sum(1) / (sky**2).sum(1), first, atol=1e-3)
    noise = seen.maps[:, 1] - second[:, None] * sky
    np.testing.assert_allclose(noise.std(axis=1), 2 * level, rtol=0.08)
    assert np.ptp(level) > 1 and np.ptp(first - second) > 0.1


def test_a_wider_beam_is_the_gaussian_of_that_width_for_sky_and_foreground(tmp_path):
    hp.write_map(tmp_path / "dust.fits", hp.pix2vec(8, np.arange(768))[0] ** 4, column_units="uK")
    instrument = [
        "instrument={pixel_window: true, frequency_ghz: 150}",
        f"instrument.foregrounds=[{{path: {tmp_path / 'dust.fits'}, frequency_ghz: 130}}]",
        "instrument.foregrounds.0.model=template",
    ]
    nominal = [*instrument, "instrument.beam_arcmin=600"]
    varied = drawn(*nominal, "instrument.nuisance.beam_width=[1.2, 1.6]", count=2)
    for row, (width,) in enumerate(varied.nuisances):
        fixed = drawn(*instrument, f"instrument.beam_arcmin={600 * width}", count=2)
        np.testing.assert_allclose(varied.maps[row], fixed.maps[row], atol=1e-3)


def test_a_store_keeps_the_nuisances_by_name(tmp_path):
    changes = {
        "sky": {"nside": 4, "nuisance": {"ell_p_b": {"log_uniform": [3, 9]}}},
        "instrument": {"noise": {"sigma": 1}, "nuisance": {"noise_level": [0.5, 2]}},
        "data": {"train": 50, "val": 5, "test": 5},
    }
    experiment = load_experiment("peak-qu", changes)
    store = simulate(experiment, tmp_path / "store")
    expected = build_simulator(experiment).simulate(1, "train", range(50)).nuisances
    stored = xarray.open_zarr(tmp_path / "store", group="train", chunks=None)

    assert store.nuisances == stored.nuisance.values.tolist() == ["ell_p_b", "noise_level"]
    assert stored.parameter.values.tolist() == ["ell_p_e"]
    np.testing.assert_array_equal(stored.nuisances, expected)
    np.testing.assert_array_equal(store.split("train").read(0).nuisances, expected)


@pytest.mark.slow
def test_a_network_measures_an_uncertain_noise_as_well_as_the_exact_likelihood(tmp_path):
    """A white sky and white noise differ only in the mixtures of cells that no harmonic reaches."""
    experiment = {
        "sky": {
            "nside": 4,
            "spectrum": {"path": {"TT": np.full(12, 4.0)}, "kind": "Cl", "unit": "uK^2"},
            "priors": {"amplitude": [0.5, 1.5]},
        },
        "instrument": {"noise": {"sigma": 5}, "nuisance": {"noise_level": [0.5, 2]}},
        "data": {"train": 12_000, "val": 1000, "test": 1500},
    }
    metrics = run(experiment, tmp_path).metrics
    assert metrics["network_ratio"]["exact"]["amplitude"]["mae_ratio"] < 1.05
    assert list(metrics["against_nuisance"]["network"]["amplitude"]) == ["noise_level"]


@pytest.mark.slow
def test_a_lens_scales_cambs_lensing_b_and_nothing_else():
    changes = {"sky.nside": 8, "sky.priors": {"tau": None, "r": [0, 0.1]}}
    sky = build_simulator(load_experiment("tau", changes | {"sky.nuisance.a_lens": [0, 1]})).sky
    ours = sky.spectra({"r": np.array([0, 0, 0.02]), "a_lens": np.array([0, 1, 0.45])})[:, 2:]
    settings = COSMOLOGIES["planck2018"] | {"r": 0.02, "WantTensors": True}
    results = camb.get_results(camb.set_params(**settings, lmax=2500, lens_potential_accuracy=1))
    spectra = results.get_cmb_power_spectra(lmax=23, CMB_unit="muK", raw_cl=True)
    lensing, tensors = spectra["lensed_scalar"][2:, 2], spectra["tensor"][2:, 2]

    assert not ours[0, :, 1, 1].any()
    np.testing.assert_array_equal(ours[0, :, 0, 0], ours[1, :, 0, 0])
    np.testing.assert_allclose(ours[1, :, 1, 1], lensing, rtol=0.015)
    np.testing.assert_allclose(ours[2, :, 1, 1], tensors + 0.45 * lensing, rtol=0.02)
