"""Stores of summaries, and the runs that read them."""

import json
import shutil

import numpy as np
import pytest
import torch
import xarray

from cmbforge.platform.evaluate import evaluate
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.forecast import forecast
from cmbforge.platform.models.trained import load_model
from cmbforge.platform.run import run
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.search.space import SearchSpace
from cmbforge.platform.simulate import simulate
from cmbforge.platform.store import open_store
from cmbforge.platform.store.redrawing import Redrawn
from cmbforge.platform.train import train
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import draw_coefficients

pytestmark = pytest.mark.slow

SETTINGS = {
    "extends": "r-clean",
    "sky": {"nside": 8, "priors": {"r": [0, 0.5]}},
    "instrument": {"beam_arcmin": 0, "noise": {"uk_arcmin": 10}, "mask": {"fsky": 0.5}},
    "data": {"train": 1100, "val": 400, "test": 600},
    "model": {"lmin": 2, "steps": 25, "filters": 8},
    "training": {"epochs": 100},
}


def changed(*overrides):
    return load_experiment(SETTINGS, list(overrides))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return run(changed(), tmp_path_factory.mktemp("summaries") / "run")


def test_a_few_skies_come_near_the_exact_likelihood(trained):
    assert trained.metrics["network_ratio"]["exact"]["r"]["mae_ratio"] < 1.15
    assert trained.metrics["estimators"]["network"]["r"]["coverage_68"] == pytest.approx(
        0.68, abs=0.06
    )


def test_the_store_has_the_summaries_of_the_maps_that_it_draws_again(trained, tmp_path):
    path = trained.folder / "data.zarr"
    test = xarray.open_zarr(path, group="test")
    assert set(test) - {"crs"} == {"summaries", "params", "nuisances", "sky"}
    assert xarray.open_zarr(path, group="train").products.shape == (1100, 6, 3 * 24)
    maps = simulate(changed("data.keep=maps"), tmp_path / "maps").split("test").read(0)
    assert np.array_equal(open_store(path).split("test").read(0).maps, maps.maps)
    with torch.no_grad():
        expected = load_model(trained.folder).estimator.network.fixed(torch.as_tensor(maps.maps))
    assert test.summaries.values[: len(expected)] == pytest.approx(expected.numpy(), abs=1e-3)
    assert np.array_equal(test.params.values[: len(expected)], maps.parameters)


def test_a_forecast_gives_the_size_of_the_store(trained):
    files = (trained.folder / "data.zarr").glob("[tv][ear][sal][ti]*/*/c/**/*")
    on_disk = sum(file.stat().st_size for file in files if file.is_file())
    found = forecast(changed())
    assert found.disk_bytes == pytest.approx(on_disk, rel=0.1)
    assert found.disk_bytes < found.map_bytes
    assert forecast(changed("training.epochs=100000")).seconds > 10 * found.seconds


def test_summaries_do_not_depend_on_workers_or_on_a_loss(trained, tmp_path, files_of, two_cores):
    before = files_of(trained.folder / "data.zarr")
    shutil.copytree(trained.folder / "data.zarr", tmp_path / "hurt")
    (tmp_path / "hurt/train/products/c/1/0/0").unlink()
    (tmp_path / "hurt/val/summaries/c/0/0").write_bytes(b"torn")
    with ray_session(workers=2):
        simulate(changed("model.lmin=5"), tmp_path / "hurt", workers=2)
        simulate(changed(), tmp_path / "new", workers=2)
    assert files_of(tmp_path / "hurt") == before
    assert files_of(tmp_path / "new") == before


def test_retraining_simulates_only_for_other_summaries(trained, tmp_path, monkeypatch):
    store, drawn, draw = trained.folder / "data.zarr", [], Redrawn.draw

    def counted(maps, split, samples):
        drawn.append(split)
        return draw(maps, split, samples)

    monkeypatch.setattr(Redrawn, "draw", counted)
    train(changed("model.width=16"), store, tmp_path / "narrow")
    assert set(drawn) == {"test"}  # the example maps
    assert not (tmp_path / "narrow/summaries").exists()
    train(changed("model.lmax=15", "model.steps=10", "seed=2"), store, tmp_path / "short")
    assert "val" in drawn
    scores = evaluate(tmp_path / "short").metrics["estimators"]
    assert scores["exact"]["r"] == trained.metrics["estimators"]["exact"]["r"]
    next((tmp_path / "short/summaries").glob("*/test/summaries/c/0/0")).unlink()
    again = evaluate(tmp_path / "short").metrics["estimators"]["network"]["r"]
    assert again["rmse"] == pytest.approx(scores["network"]["r"]["rmse"], rel=1e-3)


def test_a_sky_whose_random_numbers_changed_is_scored_on_its_new_maps(trained, monkeypatch):
    def otherwise(covariance, *, rng):
        rng.random()
        return draw_coefficients(covariance, rng=rng)

    monkeypatch.setattr("cmbforge.simulations.skies.draw_coefficients", otherwise)
    again = evaluate(trained.folder)
    assert "these are new skies" in again.report.read_text()
    assert again.metrics["network_ratio"]["exact"]["r"]["mae_ratio"] == pytest.approx(1.05, abs=0.1)


def test_a_store_runs_no_code_of_its_own_choosing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "cmbforge.simulations.skies.peak:PeakSky"
    settings = {
        "sky": {"model": name, "nside": 2, "priors": {"ell_p": [2, 5]}},
        "data": {"train": 40, "val": 40, "test": 10, "keep": "summaries"},
    }
    simulate(settings, "store")
    with pytest.raises(InputError, match="--allow"):
        open_store("store").split("test")
    assert open_store("store", allow=[name]).split("test").read(0).maps.shape == (10, 1, 48)


def test_a_network_without_summaries_gets_maps_and_a_search_keeps_to_them(tmp_path):
    store = simulate(changed("model={name: resnet}", "data.train=20"), tmp_path / "store")
    assert json.loads((store.path / "zarr.json").read_text())["attributes"].get("summaries") is None
    space = SearchSpace.of(changed())
    assert {name: set(options) for name, options in space.options.items()} == {
        "harmonic": {"width", "depth"}
    }
