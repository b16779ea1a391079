import shutil
import uuid
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from getdist import loadMCSamples

from cmbforge.analysis.marginals import Estimates
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.folders import MARKER, as_path
from cmbforge.platform.models.posterior import CHAIN_DRAWS
from cmbforge.platform.models.prediction_files import PredictionFiles
from cmbforge.platform.models.trained import load_model
from cmbforge.platform.predict import predict, predict_each
from cmbforge.platform.store import open_store

OPTIONS = MapOptions("uK", "nested")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    shutil.unpack_archive(Path(__file__).parents[1] / "released" / "0.1.0.zip", folder)
    return folder


@pytest.fixture(scope="module")
def model(release):
    return load_model(release / "harmonic")


@pytest.fixture
def save(release, tmp_path):
    """A function that saves the next `count` test maps under a name."""
    maps = iter(open_store(release / "data.zarr").split("test").read(0).maps)

    def save(name, count=1):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        np.save(tmp_path / name, [next(maps) for _ in range(count)])
        return tmp_path / name

    return save


def assert_getdist_finds(folder, roots, predictions):
    for root, prediction in zip(roots, predictions, strict=True):
        chain = loadMCSamples(str(folder / root), no_cache=True)
        assert chain.numrows == CHAIN_DRAWS
        for name, found in prediction.parameters.items():
            assert chain.mean(name) == pytest.approx(found["mean"], abs=0.02 * found["sigma"])


@pytest.mark.parametrize("in_one_call", [True, False])
@pytest.mark.parametrize(
    "roots",
    [
        {"smica": "smica", "smica_16": "smica_16", "smica.16": "smica.16"},
        {"smica_16": "smica_16", "smica": "smica"},
        {"a_1": "a_1", "a_1_1": "a_1_1-2"},
        {"a_1_1": "a_1_1", "a_1": "a_1-2"},
        {"smica/map": "map", "nilc/map": "map-2", "map-2": "map-2-2", "sevem/map": "map-3"},
    ],
)
def test_getdist_finds_each_maps_own_posterior(model, save, tmp_path, roots, in_one_call):
    paths, out = [save(f"{name}.npy") for name in roots], tmp_path / "out"
    calls = [paths] if in_one_call else paths
    found = [p for call in calls for p in predict(model, call, OPTIONS, force=True, samples=out)]

    assert_getdist_finds(out, roots.values(), found)
    for (name, root), prediction in zip(roots.items(), found, strict=True):
        told = any(f"named {root}," in message for message in prediction.messages)
        assert told == (root != Path(name).name)


def test_the_maps_of_one_file_are_no_chains_of_another(model, save, tmp_path):
    paths = [save("many/maps.npy", 2), save("one/maps.npy")]
    found = predict(model, paths, OPTIONS, force=True, samples=tmp_path / "out")
    assert_getdist_finds(tmp_path / "out", ["maps_0", "maps_1", "maps"], found)


@pytest.mark.parametrize("name", ["notes.txt", "notes.ranges", "notes_1.txt", "notes.2.txt"])
def test_the_users_files_are_neither_replaced_nor_taken_for_chains(model, save, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / MARKER).touch()
    (tmp_path / "out" / name).write_text("mine")
    found = predict(model, save("notes.npy"), OPTIONS, force=True, samples=tmp_path / "out")
    assert (tmp_path / "out" / name).read_text() == "mine"
    assert_getdist_finds(tmp_path / "out", ["notes-2"], found)


def test_a_name_is_kept_by_one_model_and_one_map_alone(model, release, save, tmp_path, files_of):
    path, out = save("map.npy"), tmp_path / "out"
    predict(model, path, OPTIONS, force=True, samples=out)
    (out / "map.paramnames").write_text("with my own labels")
    predict(model, path, OPTIONS, force=True, samples=out, plot=out)
    first = files_of(out)
    assert sorted(first) == ["map.paramnames", "map.png", "map.ranges", "map.txt"]
    assert first["map.paramnames"] == b"with my own labels"

    predict(release / "resnet", path, OPTIONS, force=True, plot=out)
    predict(model, save("map.npy"), OPTIONS, force=True, samples=out)
    assert first.items() < files_of(out).items()
    assert {name.partition(".")[0] for name in files_of(out).keys() - first} == {"map-2", "map-3"}


@pytest.mark.parametrize("place", ["disk", "object store"])
def test_two_commands_at_once_take_different_names(model, save, tmp_path, place):
    out = as_path(tmp_path / "out" if place == "disk" else f"memory://{uuid.uuid4().hex}")
    paths = [save("other.npy"), save("smica/map.npy")]
    slow = predict_each(model, paths, OPTIONS, force=True, samples=out)
    next(slow)
    predict(model, save("nilc/map.npy"), OPTIONS, force=True, samples=out)
    nilc = (out / "map.txt").read_bytes()
    next(slow)
    assert (out / "map.txt").read_bytes() == nilc != (out / "map-2.txt").read_bytes()


def test_a_figure_with_no_posterior_does_not_pass_for_that_of_the_checked_model(
    model, save, tmp_path
):
    path = save("sky.npy")
    predict(replace(model, fault="It is unchecked."), path, OPTIONS, plot=tmp_path / "plots")
    (found,) = predict(model, path, OPTIONS, plot=tmp_path / "plots")
    assert (tmp_path / "plots" / "sky-2.png").is_file() and "named sky-2" in found.messages[-1]


def test_a_figure_pools_the_classical_posteriors_of_all_fills(model, save, tmp_path, monkeypatch):
    shown = {}
    monkeypatch.setattr(
        "cmbforge.analysis.figures.prediction.draw_density",
        lambda panel, values, number, label: shown.update({label.partition(":")[0]: values}),
    )
    monkeypatch.setattr("cmbforge.analysis.figures.prediction.legend", lambda panel: None)
    fills, shape = np.load(save("sky.npy", 2)), (1, 10, len(model.estimator.priors.names))
    exact = Estimates.of(np.concatenate([np.zeros(shape), np.ones(shape)]))
    PredictionFiles(model, None, tmp_path / "plots").write("sky.npy", fills, {"exact": exact})
    assert shown["exact"].std() == 0.5
