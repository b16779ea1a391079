"""Several shapes of f_NL, and skies that are lensed map by map, from an experiment's settings."""

from dataclasses import replace

import numpy as np
import pytest
import xarray

from cmbforge.analysis.classical import baselines
from cmbforge.analysis.estimators.ksw import Ksw
from cmbforge.analysis.scoring.scores import joint_scatter_over_slope
from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.run import run
from cmbforge.simulations.components import Components
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import auto_spectra
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.priors import Priors

SMALL = ["sky.nside=8", "sky.lmax=12"]
FLAT = "sky.shapes={flat: [[6, 0, 3, 3], [-6, 1, 2, 3], [18, 2, 2, 2]]}"


def test_the_joint_scatter_is_that_of_the_unmixed_estimates(rng):
    sigma, steps, mixing = (
        np.array([1, 50]),
        np.array([0.1, 2]),
        np.array([[0.5, 20], [-0.01, 0.3]]),
    )
    truth = np.multiply.outer([-0.5, 0.5], np.diag(steps))
    nearby = (truth + sigma * rng.standard_normal((4000, 1, 1, 2))) @ mixing
    found = [width for width, _ in joint_scatter_over_slope(nearby, steps)]
    np.testing.assert_allclose(found, sigma, rtol=0.04)


@pytest.mark.slow
def test_three_amplitudes_go_from_a_preset_to_their_scores(tmp_path):
    changes = [*SMALL, "data={train: 64, val: 16, test: 60}", "training={epochs: 1, loss: mse}"]
    metrics = run(load_experiment("fnl-shapes", changes), tmp_path).metrics
    train = xarray.open_zarr(tmp_path / "data.zarr", group="train")

    assert train.response.dims == ("sample", "parameter", "field", "cell")
    for name in train.parameter.values:
        assert metrics["estimators"]["ksw"][name]["rmse"] == pytest.approx(
            metrics["fisher_sigma"][name], rel=0.3
        )
        assert 0.5 < metrics["estimators"]["ksw"][name]["coverage_68"] < 0.85
        assert "scatter_over_slope" in metrics["estimators"]["network"][name]


@pytest.mark.slow
def test_a_shape_of_ones_own_and_one_that_is_a_nuisance():
    """The flat shape is half of equilateral minus orthogonal."""
    ours = load_experiment("fnl-shapes", SMALL)
    priors = {"fnl_equilateral": [-9, 9], "flat": [-9, 9]}
    sky = {"model": "fnl", "nside": 8, "lmax": 12, "cosmology": "wmap5", "priors": priors}
    own = load_experiment({"sky": sky | {"nuisance": {"fnl": [-1e-3, 1e-3]}}}, [FLAT])
    ours, own = build_simulator(ours, {}), build_simulator(own, {})
    skies = own.sky.draw(
        dict.fromkeys(["fnl", *priors], np.zeros(4)), np.arange(4), rng=np.random.default_rng(0)
    )
    built_in = ours.sky.tables.responses(skies.coefficients, 0 * skies.coefficients)

    expected = (built_in[:, 1] - built_in[:, 2]) / 2
    assert skies.response.shape[1] == 2
    assert np.std(skies.response[:, 0] - expected) < 0.05 * expected.std()
    found = baselines(own)
    wide = baselines(replace(own, sky_nuisances=Priors({"fnl": (-1e5, 1e5)})), None)
    free = baselines(ours, None).bound().sigma["fnl_orthogonal"]
    assert wide.bound().sigma["flat"] == pytest.approx(2 * free, rel=0.01)
    assert found.bound().sigma["flat"] < 0.8 * wide.bound().sigma["flat"]
    assert "nuisances" in found.withheld["ksw"]


@pytest.mark.slow
def test_on_lensed_fnl_skies_ksw_has_unit_slope_and_no_shift():
    changes = [*SMALL, "sky.lensing=maps", "sky.lensing_lmax=20"]
    lensed = build_simulator(load_experiment("fnl-quick", changes), {})
    plain = replace(lensed, sky=replace(lensed.sky, lens=None))
    ksw, unlensed = Ksw(lensed), Ksw(plain)
    ours, twins = (each.simulate(1, "test", range(150)) for each in (lensed, plain))
    below, at_zero, above = (ksw.measure(ours.at(np.array([f])).maps) for f in (-20, 0, 20))
    shifts = at_zero - unlensed.measure(twins.at(np.zeros(1)).maps)

    assert np.mean(above - below) / 40 == pytest.approx(1, abs=0.1)
    assert 0 < shifts.std() < 0.02 * ksw.sigma
    assert abs(shifts.mean()) < 0.4 * shifts.std()
    assert "lensing" in baselines(lensed, None).bound().method


@pytest.mark.slow
def test_a_lensed_cmb_has_its_spectra_and_no_exact_likelihood(rng):
    sky = {"fields": "QU", "nside": 8, "lmax": 12, "lensing": "maps", "lensing_lmax": 60}
    experiment = load_experiment({"sky": sky | {"priors": {"amplitude": [1, 4]}}})
    simulator = build_simulator(experiment, {})
    values = {"amplitude": np.full(100, 3.0)}
    drawn = simulator.sky.draw(values, np.arange(100), rng=rng).coefficients
    expected = np.einsum("lff->fl", simulator.sky.spectra(values)[0])
    ratios = auto_spectra(drawn).mean(axis=0)[:, 2:] / expected[:, 2:]
    np.testing.assert_allclose(ratios.mean(axis=1), 1, atol=0.04)

    found = baselines(simulator)
    assert "lensed map by map" in found.estimators["exact"].caveat
    assert found.bound().method.startswith("approximate")
    survey = Survey.of(simulator.instrument, simulator.priors, simulator.sky)
    assert Components.of(simulator, survey) is None


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["sky.lensing=true"], "unless it is maps"),
        (["sky.lensing_lmax=100"], "unless sky.lensing is maps"),
        (["sky.lensing=maps", "sky.lensing_lmax=5"], "give from 12"),
        ([FLAT], "without a prior"),
        (["sky.shapes={fnl: [[1, 2, 2, 2]]}"], "built in"),
        (["sky.priors.fnl_equilaterl=[0, 1]"], "did you mean 'fnl_equilateral'"),
    ],
)
def test_mistakes_are_explained(changes, message):
    with pytest.raises(InputError, match=message):
        build_simulator(load_experiment("fnl-quick", [*SMALL, *changes]), {})
