"""What each release wrote still opens: small stores, models and runs, and their answers."""

import json
import shutil
from dataclasses import replace
from itertools import product
from pathlib import Path

import healpy as hp
import numpy as np
import pytest

from cmbforge.platform.evaluate import evaluate
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.maps import MapOptions
from cmbforge.platform.models.trained import load_model
from cmbforge.platform.predict import predict
from cmbforge.platform.run import run
from cmbforge.platform.simulate import simulate
from cmbforge.platform.store import open_store
from cmbforge.platform.train import train
from cmbforge.simulations.errors import InputError


@pytest.fixture(params=["0.1.0"])
def release(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("released") / f"{request.param}.zip", tmp_path)
    return tmp_path


def test_models_give_the_answers_that_they_gave(release):
    maps = open_store(release / "data.zarr").split("test").read(0).maps
    answers = json.loads((release / "answers.json").read_text())
    assert len(answers) == 4
    for name, expected in answers.items():
        draws = load_model(release / name).estimator.estimate(maps)
        np.testing.assert_allclose(draws.mean(axis=1), expected, atol=2e-3)


def test_a_lost_chunk_comes_back_with_the_same_skies(release):
    store = open_store(release / "data.zarr")
    before = store.split("train").read(0)
    (release / "data.zarr/train/maps/c/0/0/0").unlink()
    repaired = simulate(store.experiment, store.path)
    assert repaired.identity == store.identity
    np.testing.assert_allclose(repaired.split("train").read(0).maps, before.maps, atol=1e-4)


@pytest.fixture
def runs(request, tmp_path, monkeypatch):
    """Whole runs, by `released/write_runs.py`: of 0.1.0, unless a test names another commit."""
    commit = getattr(request, "param", "e462df3")
    archive = Path(__file__).with_name("released") / f"{commit}-runs.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize(
    ("runs", "name"),
    [
        *product(["e462df3", "ff6033a", "bf16b66"], ["simulated", "imported", "searched"]),
        *product(["ff6033a", "bf16b66"], ["several"]),
    ],
    indirect=["runs"],
)
def test_a_run_keeps_its_store_and_its_answers(runs, name):
    expected = json.loads((runs / "answers.json").read_text())[name]
    scores = json.loads((runs / name / "metrics.json").read_text())["estimators"]["network"]
    for _ in range(2):  # as it was, and after a new evaluation
        (found,) = predict(name, expected["map"], MapOptions("uK", "ring"), force=True)
        assert found.in_distribution == expected["in_distribution"]
        now = evaluate(name).metrics["estimators"]["network"]
        for parameter, estimate in expected["parameters"].items():
            for key, value in estimate.items():
                assert found.parameters[parameter][key] == pytest.approx(value, abs=1e-4)
            assert now[parameter]["rmse"] == pytest.approx(scores[parameter]["rmse"], rel=1e-4)


def test_a_moved_run_goes_on_until_one_of_its_files_is_edited(runs, files_of):
    before = files_of(runs / "simulated" / "data.zarr")
    with pytest.raises(InputError, match="was template, now traced"):
        run("simulated.yaml", "simulated")
    settings = runs / "simulated.yaml"  # and the step that the changelog gives
    settings.write_text(
        settings.read_text().replace("[{path: dust", "[{model: template, path: dust")
    )
    run("simulated.yaml", "simulated")
    assert files_of(runs / "simulated" / "data.zarr") == before
    hp.write_map("mask.fits", 1.0 * (np.arange(48) > 7), overwrite=True)
    with pytest.raises(InputError, match="the contents of the input files"):
        train("simulated.yaml", "simulated/data.zarr", "another")


def test_a_new_default_cuts_no_run_off_from_its_store(runs, monkeypatch):
    resolved = Experiment.resolved

    def with_a_new_setting(experiment):
        settings = resolved(experiment)
        return settings | {"sky": settings["sky"] | {"a_new_setting": 1}}

    monkeypatch.setattr(Experiment, "resolved", with_a_new_setting)
    (runs / "searched/data.zarr/train/maps/c/0/0/0").unlink()
    repaired = simulate("searched.yaml", "searched/data.zarr")
    assert repaired.identity == json.loads((runs / "searched/store.json").read_text())["identity"]


def test_an_old_run_whose_intervals_failed_quotes_none(runs):
    metrics = json.loads((runs / "imported/metrics.json").read_text())
    metrics["estimators"]["network"]["ell_p"] |= {"coverage_68": 0.42, "coverage_95": 0.8}
    (runs / "imported/metrics.json").write_text(json.dumps(metrics | {"test_size": 1000}))
    (found,) = predict("imported", "maps/0.npy", MapOptions("uK", "ring"))
    assert found.parameters["ell_p"]["sigma"] is None
    assert "only 42% and 80%" in found.messages[0]


def test_an_old_model_copied_beside_the_users_own_metrics_opens(runs):
    shutil.copytree("simulated/model", "model")
    (runs / "metrics.json").write_text('{"accuracy": 0.9}')
    assert load_model("model").fault is None


def test_an_old_run_with_a_galaxy_masked_before_its_beam_quotes_no_error_bar(runs, monkeypatch):
    monkeypatch.setattr("cmbforge.platform.assembly.instrument.NARROW_BEAM", 0.99)
    assert "masked its foregrounds before" in load_model("simulated").fault
    with pytest.raises(InputError, match="simulate into a new folder"):
        evaluate("simulated")


def test_an_old_import_with_one_sky_in_two_splits_fails_its_run(runs, without_ray):
    store = open_store("imported/data.zarr")
    test, seen = store.split("test"), store.split("train").read(0)
    own = test.read(0)
    test.write(0, replace(own, maps=seen.maps[: len(own.maps)]))
    with pytest.raises(InputError, match="same skies in several splits"):
        evaluate("imported")
    of_points = load_experiment(store.experiment, ["training={loss: mse, epochs: 1}"])
    with pytest.raises(InputError, match="same skies in several splits"):
        train(of_points, store.path, "points")


def test_a_model_that_filled_its_mask_by_diffusion_keeps_its_answer(tmp_path):
    archive = Path(__file__).with_name("released") / "bf16b66-fine-model.tar.xz"
    shutil.unpack_archive(archive, tmp_path, filter="data")
    expected = json.loads((tmp_path / "answer.json").read_text())["ell_p"]
    load_model(tmp_path / "model").save(tmp_path / "saved again")
    for folder in ("model", "saved again"):
        (found,) = predict(tmp_path / folder, tmp_path / "map.npy", MapOptions("uK", "nested"))
        for key, value in expected.items():
            assert found.parameters["ell_p"][key] == pytest.approx(value, rel=1e-4)
