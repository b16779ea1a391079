"""What a model may claim, and what a model or a store that somebody sent may do."""

import json
import shutil
import sys

import healpy as hp
import numpy as np
import pytest

from cmbforge.platform.assembly import build_instrument
from cmbforge.platform.evaluate import evaluate
from cmbforge.platform.experiment.loading import load_experiment, validate_experiment
from cmbforge.platform.files.maps import MapOptions
from cmbforge.platform.folders import as_path, claim
from cmbforge.platform.models.standing import write_standing
from cmbforge.platform.models.trained import load_model
from cmbforge.platform.predict import predict
from cmbforge.platform.run import run
from cmbforge.platform.simulate import simulate
from cmbforge.platform.store import open_store
from cmbforge.platform.train import train
from cmbforge.simulations.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]

ARRAY = MapOptions("uK", "nested")
TINY = validate_experiment(
    {
        "sky": {"model": "peak", "nside": 4, "priors": {"ell_p": [0, 8]}},
        "instrument": {"noise": {"sigma": 0.5}},
        "data": {"train": 2000, "val": 500, "test": 500},
        "model": {"filters": 8, "width": 16, "depth": 1},
        "training": {"epochs": 10},
        "evaluation": {"classical": False},
    }
)
OWN_CLASSES = """
import pathlib
from torch import nn

pathlib.Path("imported").touch()

class Net(nn.Sequential):
    def __init__(self, nside, outputs):
        super().__init__(nn.Flatten(), nn.Linear(12 * nside**2, outputs))

class Tool:
    def __init__(self, **options):
        pathlib.Path("built").touch()
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_own_classes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "own_classes.py").write_text(OWN_CLASSES)
    yield
    sys.modules.pop("own_classes", None)


@pytest.fixture
def trained(tmp_path, tmp_path_factory):
    original = tmp_path_factory.getbasetemp() / "tiny"
    if not original.exists():
        run(TINY, original)
    return shutil.copytree(original, tmp_path / "run")


def a_test_map(run_folder, choose=lambda parameters: np.abs(parameters - 4).argmin()):
    samples = open_store(run_folder / "data.zarr").split("test").read(0)
    np.save("map.npy", samples.maps[choose(samples.parameters)])
    return "map.npy"


def edit_model(run_folder, change):
    path = run_folder / "model" / "model.json"
    description = json.loads(path.read_text())
    change(description)
    path.write_text(json.dumps(description))


@pytest.mark.parametrize(
    "model",
    [
        {"name": "os:system", "command": "touch built"},
        {"name": "subprocess:Popen", "args": ["touch", "built"]},
        {"name": "own_classes:Tool"},
    ],
)
def test_a_model_runs_no_code_that_it_names(trained, tmp_path, model):
    edit_model(trained, lambda description: description["experiment"].update(model=model))
    for command in (
        lambda: predict(trained, a_test_map(trained), ARRAY),
        lambda: evaluate(trained),
    ):
        with pytest.raises(InputError, match=f"--allow {model['name']}"):
            command()
    with pytest.raises(InputError, match="--allow"):
        run(load_experiment(TINY, [f"training.init_from={trained}"]), "more")
    assert not (tmp_path / "imported").exists()

    with pytest.raises(InputError, match=r"is no (class|network)"):
        load_model(trained, allow=[model["name"]])
    assert not (tmp_path / "built").exists()


def test_a_sky_that_a_model_or_a_store_names_is_imported_only_with_leave(trained, tmp_path):
    from cmbforge.platform.store.record import _digest

    other = shutil.copytree(trained / "data.zarr", tmp_path / "other.zarr")
    root = json.loads((other / "zarr.json").read_text())
    root["attributes"]["experiment"]["sky"]["model"] = "own_classes:Tool"
    del root["attributes"]["sha256"]
    root["attributes"]["sha256"] = _digest(root["attributes"])
    (other / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match="--allow own_classes:Tool"):
        evaluate(trained, data=other)
    edit_model(trained, lambda own: own["experiment"]["sky"].update(model="own_classes:Tool"))
    with pytest.raises(InputError, match="--allow own_classes:Tool"):
        predict(trained, a_test_map(trained), ARRAY, classical=True)
    assert predict(trained, a_test_map(trained), ARRAY)[0].parameters
    assert not (tmp_path / "imported").exists()

    with pytest.raises(InputError, match="is no sky model"):
        predict(trained, a_test_map(trained), ARRAY, classical=True, allow=["own_classes:Tool"])
    assert not (tmp_path / "built").exists()


def test_a_network_of_ones_own_opens_once_it_is_allowed(tmp_path):
    run(load_experiment(TINY, ["model.name=own_classes:Net", "data.test=20"]), "run")
    with pytest.raises(InputError, match="--allow own_classes:Net"):
        load_model("run", allow=["own_classes:Other"])
    (found,) = predict("run", a_test_map(tmp_path / "run"), ARRAY, allow=["own_classes:Net"])
    assert found.parameters["ell_p"]["sigma"] > 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda own: own.pop("experiment"),
        lambda own: own.pop("imported"),
        lambda own: own.update(format_version="1"),
        lambda own: own.update(experiment=[]),
        lambda own: own["experiment"].pop("sky"),
        lambda own: own["experiment"].pop("instrument"),
        lambda own: own["experiment"]["sky"].update(nside=8),
        lambda own: own["experiment"]["sky"]["priors"].update(ell_p=[5, 50]),
        lambda own: own["experiment"]["instrument"].update(beam_arcmin=60),
    ],
)
def test_a_damaged_description_is_named(trained, damage):
    edit_model(trained, damage)
    with pytest.raises(InputError, match="is damaged"):
        load_model(trained)


@pytest.mark.parametrize("part", ["weights", "tables", "typicality"])
def test_a_changed_bit_of_a_model_is_noticed(trained, part):
    path = trained / "model" / f"{part}.safetensors"
    content = bytearray(path.read_bytes())
    content[-1] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match=f"damaged .{part}.safetensors has changed"):
        load_model(trained)


@pytest.mark.parametrize("name", ["store.json", "history.json", "model/standing.json"])
@pytest.mark.parametrize("content", ["", "[]", "{}"])
def test_a_damaged_record_of_a_run_is_named(trained, name, content):
    (trained / name).write_text(content)
    with pytest.raises(InputError, match="damaged"):
        evaluate(trained)


def test_a_model_quotes_no_error_bar_until_it_has_been_checked(trained):
    (trained / "model" / "standing.json").unlink()
    (before,) = predict(trained, a_test_map(trained), ARRAY)
    train(TINY, trained / "data.zarr", trained)
    (after,) = predict(trained, a_test_map(trained), ARRAY)

    assert before.parameters["ell_p"]["sigma"] is None and "evaluate" in before.messages[0]
    assert after.parameters["ell_p"]["sigma"] > 0 and not after.messages


def test_a_failed_model_of_points_says_so_too():
    run(load_experiment(TINY, ["training={loss: mse, epochs: 1}", "data.train=200"]), "run")
    write_standing(as_path("run/model"), "It saw its test maps.")
    (found,) = predict("run", a_test_map(as_path("run")), ARRAY, force=True)
    assert "map.npy: It saw its test maps." in found.messages


def test_an_imported_models_sky_needs_no_leave_as_it_is_never_built(trained, tmp_path):
    edit_model(trained, lambda own: own["experiment"]["sky"].update(model="own_classes:Tool"))
    edit_model(trained, lambda own: own.update(imported=True))
    assert predict(trained, a_test_map(trained), ARRAY, classical=True)[0].parameters
    assert not (tmp_path / "imported").exists()


def test_a_template_with_nothing_in_the_models_fields_refuses_no_map():
    hp.write_map("dust.fits", np.ones((3, 192)) * [[10], [0], [0]], column_units="uK")
    settings = [
        "sky={fields: QU, priors: {ell_p: null, ell_p_e: [3, 8], ell_p_b: [3, 8]}}",
        "instrument={frequency_ghz: 150, mask: {galactic_cut_deg: 20}}",
        "instrument.foregrounds=[{model: template, path: dust.fits, frequency_ghz: 150}]",
        "data={train: 300, val: 100, test: 20}",
    ]
    run(load_experiment(TINY, settings), "run")
    maps = open_store("run/data.zarr").split("test").read(0).maps
    assert load_model("run").inspector.objections(maps, None).count(None) >= 19


def with_noise_maps(maps):
    np.save("noise.npy", maps)
    noise = "instrument.noise={maps: {path: noise.npy, unit: uK, ordering: ring}}"
    return load_experiment(TINY, [noise, "training.epochs=30"])


def test_a_few_noise_maps_do_no_harm_where_the_noise_is_slight(rng):
    run(with_noise_maps(0.05 * rng.standard_normal((5, 1, 192))), "run")
    assert load_model("run").fault is None


def test_nor_do_they_where_the_intervals_are_wider_than_they_need_be(rng, monkeypatch):
    monkeypatch.setattr(
        "cmbforge.platform.evaluate.load_model", lambda *a, **k: widened(load_model(*a, **k))
    )
    experiment = with_noise_maps(0.05 * rng.standard_normal((5, 1, 192)))
    scores = run(load_experiment(experiment, ["training.epochs=10"]), "run").evaluation.metrics()
    assert scores["estimators"]["network"]["ell_p"]["coverage_68"] > 0.76


def widened(model):
    model.estimator.widening += 0.5
    return model


@pytest.mark.parametrize("lesser", [["classical=false"], ["classical=true", "subset=2"]])
def test_a_lesser_evaluation_does_not_clear_a_failed_model(trained, lesser):
    write_standing(as_path(trained / "model"), "It beat the exact likelihood.")
    with pytest.raises(InputError, match="beat the exact"):
        evaluate(trained, overrides=tuple(f"evaluation.{setting}" for setting in lesser))
    assert load_model(trained).has_failed
    evaluate(trained, overrides=("evaluation.classical=true",))
    assert load_model(trained).fault is None


def test_a_forced_estimate_with_no_width_or_no_value_gets_a_remark(trained, monkeypatch):
    def forced(value):
        draws = np.full((1, 64, 1), value)
        monkeypatch.setattr("cmbforge.platform.models.trained.Model.answers", lambda *_: draws)
        return predict(trained, a_test_map(trained), ARRAY, force=True)[0].messages

    assert "piled against the prior's edge at 8" in forced(8.0)[0]
    assert forced(np.nan) == ["map.npy: the network has no finite answer for it."]


@pytest.mark.parametrize("count", [5, 30])
def test_a_few_noise_maps_fail_the_run_and_leave_no_error_bar(tmp_path, count):
    noise = 3 * np.random.default_rng(0).standard_normal((count, 1, 768))
    able_to_learn_them = [
        "sky={nside: 8, priors: {ell_p: [5, 12]}}",
        "model={filters: 32, width: 64, depth: 2}",
        "data={train: 4000, test: 1000}",
    ]
    experiment = load_experiment(with_noise_maps(noise), able_to_learn_them)
    with pytest.raises(InputError, match=r"cannot be trusted.*more noise maps"):
        run(experiment, "run")
    with pytest.raises(InputError, match="cannot be trusted"):
        train(experiment, "run/data.zarr", "second")
    shutil.copytree("second/model", "copy")

    assert "cannot be trusted" in (tmp_path / "run" / "report.html").read_text("utf-8")
    for model in ("run", "copy"):
        (found,) = predict(model, a_test_map(tmp_path / "run"), ARRAY, force=True)
        estimate = found.parameters["ell_p"]
        assert [estimate[key] for key in ("sigma", "interval_68", "interval_95")] == [None] * 3
        with pytest.raises(InputError, match="no posterior samples"):
            predict(model, "map.npy", ARRAY, samples="chains")


def test_no_wider_prior_is_advised_at_zero(trained):
    (found,) = predict(trained, a_test_map(trained, np.argmin), ARRAY)
    assert found.messages == ["map.npy: ell_p is piled against 0; read it as an upper limit."]


@pytest.mark.parametrize("edited", ["mask.fits", "variance.fits", "noise/1.npy"])
def test_a_store_knows_its_files_by_their_contents(tmp_path, rng, edited):
    folder = tmp_path / "project"
    (folder / "noise").mkdir(parents=True)

    def write(name):
        if name == "mask.fits":
            hp.write_map(folder / name, 1.0 * (rng.random(192) > 0.1), overwrite=True)
        elif name == "variance.fits":
            hp.write_map(folder / name, 1 + rng.random(192), column_units="uK^2", overwrite=True)
        else:
            np.save(folder / name, 1e-3 * rng.standard_normal(192))

    for name in ["mask.fits", "variance.fits", *(f"noise/{n}.npy" for n in range(3))]:
        write(name)
    (folder / "e.yaml").write_text(
        """
sky: {model: peak, nside: 4, priors: {ell_p: [3, 8]}}
instrument:
  mask: {path: mask.fits}
  channels:
    - noise: {variance_map: variance.fits}
    - noise: {maps: {path: noise, unit: uK, ordering: ring}}
data: {train: 50, val: 10, test: 4}
training: {epochs: 1, loss: mse}
"""
    )
    identity = simulate(folder / "e.yaml", "store").identity
    moved = shutil.copytree(folder, tmp_path / "moved", copy_function=shutil.copy)
    write(edited)

    name = edited.partition("/")[0]
    with pytest.raises(InputError, match=f"differs .* the contents of .*{name}"):
        train(folder / "e.yaml", "store", "run")
    with pytest.raises(InputError, match=f"the contents of .*{name}"):
        simulate(folder / "e.yaml", "store")
    assert simulate(moved / "e.yaml", "store").identity == identity
    assert train(moved / "e.yaml", "store", "run").trained


@pytest.mark.parametrize("nside", [16, 64])
def test_the_galaxy_is_smoothed_before_it_is_masked(nside):
    x, y, z = hp.pix2vec(nside, np.arange(12 * nside**2))
    dust = 100 * np.exp(-((z / 0.15) ** 2)) * np.array([1 + 0 * x, 1 + x, x * y])
    hp.write_map("dust.fits", dust, column_units="uK")
    settings = [
        "sky={nside: 16, fields: QU}",
        "instrument={frequency_ghz: 150, beam_arcmin: 300, mask: {galactic_cut_deg: 20}}",
        "instrument.foregrounds=[{model: template, path: dust.fits, frequency_ghz: 150}]",
    ]
    instrument = build_instrument(load_experiment(TINY, settings), {})
    smooth = hp.alm2map(hp.map2alm(dust, lmax=47), 16, fwhm=np.radians(5))
    expected = hp.reorder(smooth, r2n=True)[1:, instrument.mask]

    error = instrument.foregrounds[0].template[:, instrument.mask] - expected
    assert error.std() < 0.05 * expected.std()


@pytest.mark.parametrize("option", ["width=true", "align=maybe", "align='no'"])
def test_a_networks_option_means_what_it_looks_like(option):
    with pytest.raises(InputError, match=r"give (a number|true or false)"):
        run(load_experiment(TINY, ["model.name=resnet", f"model.{option}"]), "run")


def test_a_users_experiment_file_in_a_folder_of_ours_is_not_replaced(tmp_path):
    claim(tmp_path / "run")
    (tmp_path / "run" / "experiment.yaml").write_text("extends: tau  # mine")
    with pytest.raises(InputError, match="did not write"):
        run(TINY, "run")
    assert (tmp_path / "run" / "experiment.yaml").read_text().endswith("mine")


def test_a_store_notices_that_its_sky_class_has_changed(tmp_path, monkeypatch):
    (tmp_path / "own_classes.py").write_text(
        "from cmbforge.simulations.skies.peak import PeakSky\nclass Sky(PeakSky): pass"
    )
    monkeypatch.setattr("cmbforge.platform.simulate.plugin_paths", lambda _: [])
    experiment = load_experiment(TINY, ["sky.model=own_classes:Sky", "data.train=50"])
    identity = simulate(experiment, "store").identity
    assert simulate(experiment, "store").identity == identity

    sky = sys.modules["own_classes"].Sky
    spectra = sky.spectra
    monkeypatch.setattr(sky, "spectra", lambda self, values: 1.1 * spectra(self, values))
    with pytest.raises(InputError, match="own_classes:Sky now draws other skies"):
        simulate(experiment, "store")
