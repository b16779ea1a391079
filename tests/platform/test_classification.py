"""Labelled images, from a file to a confusion matrix and a prediction."""

import json

import numpy as np
import pytest
import xarray

from cmbforge.analysis.scoring.classification import evaluate_classes
from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.predict import predict
from cmbforge.platform.run import run
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.samples import ChunksInMemory
from cmbforge.simulations.sphere.masks import directions


@pytest.fixture
def shapes(tmp_path, rng):
    """A dot, a bar, a ring, and the bar lying down, labelled 1 to 4."""
    y, x = np.indices((12, 12)) - 5.5
    figures = [np.hypot(x, y) < 2, abs(x) < 1, abs(np.hypot(x, y) - 4) < 1, abs(y) < 1]
    labels = rng.integers(1, 5, 200)
    images = np.array(figures)[labels - 1] + 0.02 * rng.random((200, 12, 12))
    np.savez(tmp_path / "shapes.npz", images=images, labels=labels)
    sky = "nside: 8, priors: {digit: [1, 3]}, images: {merge: {4: 2}, width_deg: [120, 180]}"
    return [f"sky={{{sky}}}", f"sky.path={tmp_path / 'shapes.npz'}"]


@pytest.mark.slow
def test_a_classifier_trains_is_scored_and_predicts(shapes, tmp_path):
    small = ["data={train: 2000, val: 200, test: 600}", "model={width: 8, stages: 2, coarsen: 0}"]
    run(load_experiment("mnist", [*shapes, *small, "training.epochs=4"]), tmp_path / "run")
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    train, val, test = (
        xarray.open_zarr(tmp_path / "run" / "data.zarr", group=split, chunks=None)
        for split in ("train", "val", "test")
    )

    assert metrics["estimators"]["network"]["digit"]["error_percent"] < 3
    assert metrics["positions"].keys() == {"random", "equator", "pole"}
    assert np.sum(metrics["confusion"], 1).tolist() == [(test.params == k).sum() for k in (1, 2, 3)]
    assert sorted(np.r_[*(np.unique(split.sky) for split in (train, val, test))]) == [*range(200)]
    assert "Confusion matrix" in (tmp_path / "run" / "report.html").read_text("utf-8")

    np.save(tmp_path / "maps.npy", test.maps[:20])
    found = predict(tmp_path / "run", tmp_path / "maps.npy", MapOptions("uK", "nested"), force=True)
    chosen = [prediction.parameters["digit"]["mean"] for prediction in found]
    assert np.mean(chosen == test.params.values[:20, 0]) >= 0.9


def test_the_test_of_position_catches_a_network_that_fails_at_the_pole(shapes):
    simulator = build_simulator(load_experiment("mnist", shapes))
    samples = simulator.simulate(1, "test", range(300))
    right = np.eye(3)[samples.parameters[:, 0].astype(int) - 1]

    def network(maps):
        centres = maps[:, 0] @ directions(8).T
        polar = centres[:, 2] > 0.9 * np.linalg.norm(centres, axis=1)
        return np.where(polar[:, None], np.roll(right, 1, axis=1), right)

    found = evaluate_classes(ChunksInMemory([samples]), simulator.priors, network, simulator)
    errors = {name: own["error_percent"] for name, own in found.metrics()["positions"].items()}
    assert errors == {"random": pytest.approx(5, abs=4), "equator": 0, "pole": 100}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sky.images.merge={}", r"set sky.priors.digit to \[1, 4\]"),
        ("instrument.beam_arcmin=60", "made in pixels"),
        ("sky.fields=QU", "the field T"),
        ("sky.images.height_deg=[100, 200]", "height_deg within"),
    ],
)
def test_mistakes_are_named(shapes, change, message):
    with pytest.raises(InputError, match=message):
        build_simulator(load_experiment("mnist", [*shapes, change]))
