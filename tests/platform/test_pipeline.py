"""From an experiment file, through Ray, to estimates from files as users bring them."""

import json
import shutil

import healpy as hp
import numpy as np
import pytest
from getdist import loadMCSamples

from cmbforge.platform.evaluate import evaluate
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.forecast import forecast
from cmbforge.platform.importing import import_maps
from cmbforge.platform.models.trained import load_model
from cmbforge.platform.predict import predict
from cmbforge.platform.run import run
from cmbforge.platform.simulate import simulate
from cmbforge.platform.store import open_store
from cmbforge.platform.train import train
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.masks import galactic_mask

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_ray")]

NSIDE, LMAX, BEAM = 8, 16, 600
ELL = np.arange(LMAX + 1)
TT = 1000 / (1 + ELL) ** 2 * (ELL > 1)
SPECTRA = [TT, TT / 10, TT / 100, TT / 10]  # TT, EE, BB, TE
MASK = hp.reorder(galactic_mask(NSIDE, 10), n2r=True).astype(bool)
EXPERIMENT = f"""
sky:
  fields: TQU
  nside: {NSIDE}
  lmax: {LMAX}
  spectrum: {{path: spectra.txt, kind: Cl}}
  priors: {{amplitude: [0.5, 1.5]}}
instrument:
  beam_arcmin: {BEAM}
  mask: {{galactic_cut_deg: 10}}
  remove_dipole: true
  regularising_noise: 2
data: {{train: 12000, val: 1000, test: 1500}}
model: {{filters: 16, width: 32}}
training: {{epochs: 10}}
"""


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("experiment")
    np.savetxt(folder / "spectra.txt", np.transpose([ELL, *SPECTRA]), header="ell TT EE BB TE")
    (folder / "amplitude.yaml").write_text(EXPERIMENT)
    return folder / "amplitude.yaml"


@pytest.fixture(scope="module")
def trained(experiment, shared_ray):
    run(experiment, experiment.parent / "run")
    return experiment.parent / "run"


def healpy_sky(amplitude=1.0, nside=NSIDE, beam=BEAM, frame="G", seed=0):
    """RING T, Q and U in µK."""
    rng = np.random.default_rng(seed)
    ell, m = hp.Alm.getlm(LMAX)
    white = rng.standard_normal((3, len(m), 2)) @ [1, 1j] / np.sqrt(2)
    white[:, m == 0] = np.sqrt(2) * white[:, m == 0].real
    root = np.linalg.cholesky([[1, 0.1, 0], [0.1, 0.1, 0], [0, 0, 0.01]])
    alm = root @ white * np.sqrt(amplitude * TT[ell])
    if frame != "G":
        alm = hp.Rotator(coord=["G", frame]).rotate_alm(alm)
    return hp.alm2map(alm, nside, fwhm=np.radians(beam / 60))


def write(path, maps, unit="uK_CMB", **options):
    hp.write_map(path, maps, column_units=unit, overwrite=True, **({"coord": "G"} | options))
    return path


def estimate(trained, path, **options):
    (prediction,) = predict(trained, path, MapOptions(**options))
    assert prediction.in_distribution, prediction.messages
    return prediction.parameters["amplitude"]


def test_the_network_is_near_the_exact_likelihood_and_covers(trained, experiment):
    metrics = json.loads((trained / "metrics.json").read_text())
    network, exact = (metrics["estimators"][name]["amplitude"] for name in ("network", "exact"))

    assert metrics["test_size"] == 1500
    assert 0.97 < network["rmse"] / exact["rmse"] < 1.1
    assert network["mean_sigma"] == pytest.approx(network["rmse"], rel=0.08)
    assert network["coverage_68"] == pytest.approx(0.68, abs=0.045)
    assert forecast(experiment).fisher_sigma == pytest.approx(metrics["fisher_sigma"])
    assert exact["scatter_over_slope"] == pytest.approx(
        metrics["fisher_sigma"]["amplitude"], rel=0.12
    )
    assert metrics["verdict"] in (trained / "report.html").read_text(encoding="utf-8")


def test_many_files_get_the_answers_that_each_gets_alone(trained, tmp_path, monkeypatch):
    paths = [write(tmp_path / f"{seed}.fits", healpy_sky(seed=seed)) for seed in range(7)]
    alone = [estimate(trained, path)["mean"] for path in paths]
    monkeypatch.setattr("cmbforge.platform.predict.BATCH_VALUES", 2 * healpy_sky().size)
    together = predict(trained, paths, classical=True)

    assert [found.source for found in together] == list(map(str, paths))
    means = [found.parameters["amplitude"]["mean"] for found in together]
    assert means == pytest.approx(alone, abs=1e-4)
    exact = [found.classical["exact"]["amplitude"]["mean"] for found in together]
    assert exact == pytest.approx(alone, abs=together[0].parameters["amplitude"]["sigma"])


def test_skies_from_healpy_are_estimated_within_their_error_bars(trained, tmp_path):
    np.save(tmp_path / "many.npy", [healpy_sky(0.9, seed=seed) for seed in range(200)])
    predictions = predict(trained, tmp_path / "many.npy", MapOptions("uK", "ring"), force=True)
    found = [prediction.parameters["amplitude"] for prediction in predictions]
    pulls = np.array([(entry["mean"] - 0.9) / entry["sigma"] for entry in found])

    assert predictions[7].source.endswith("many.npy[7]")
    assert sum(not prediction.in_distribution for prediction in predictions) <= 2
    assert abs(pulls.mean()) < 0.4
    assert pulls.std() == pytest.approx(1, abs=0.25)


def partial(path, sky):
    return write(path, np.where(MASK, sky, hp.UNSEEN), partial=True)


def with_extras(path, sky):
    names = ["hits", "temperature", "q_stokes", "u_stokes", "TMASK"]
    return write(path, [np.full(MASK.size, 9.0), *sky, 1.0 * MASK], column_names=names)


EQUIVALENT_FILES = {
    "nested": lambda path, sky: write(path, hp.reorder(sky, r2n=True), nest=True),
    "gzipped": lambda path, sky: write(path.with_suffix(".fits.gz"), sky),
    "float32": lambda path, sky: write(path, sky, dtype=np.float32, fits_IDL=False),
    "K_CMB": lambda path, sky: write(path, sky * 1e-6, "K_CMB"),
    "Kcmb": lambda path, sky: write(path, sky * 1e-6, "Kcmb"),
    "mK": lambda path, sky: write(path, sky * 1e-3, "mK"),
    "muK": lambda path, sky: write(path, sky, "muK"),
    "IAU": lambda path, sky: write(
        path, sky * [[1], [1], [-1]], extra_header=[("POLCCONV", "IAU")]
    ),
    "extra columns": with_extras,
    "partial": partial,
    "UNSEEN": lambda path, sky: write(path, np.where(MASK, sky, hp.UNSEEN)),
    "NaN": lambda path, sky: write(path, np.where(MASK, sky, np.nan)),
    "zero": lambda path, sky: write(path, sky * MASK),
    "Galaxy": lambda path, sky: write(path, np.where(MASK, sky, 1e6)),
    "monopole": lambda path, sky: write(path, sky + np.array([[500], [0], [0]])),
    "ecliptic": lambda path, sky: write(path, healpy_sky(frame="E"), coord="E"),
    "equatorial": lambda path, sky: write(path, healpy_sky(frame="C"), coord="C"),
}


@pytest.mark.parametrize("form", EQUIVALENT_FILES)
def test_equivalent_files_give_one_estimate(trained, tmp_path, form):
    plain = estimate(trained, write(tmp_path / "plain.fits", healpy_sky()))
    other = estimate(trained, EQUIVALENT_FILES[form](tmp_path / "other.fits", healpy_sky()))
    assert abs(other["mean"] - plain["mean"]) < 0.05 * plain["sigma"]


def test_a_finer_sharper_map_gives_much_the_same(trained, tmp_path):
    plain = estimate(trained, write(tmp_path / "plain.fits", healpy_sky()))
    path = write(tmp_path / "fine.fits", healpy_sky(nside=64, beam=120))
    fine = estimate(trained, path, beam_arcmin=120)
    assert abs(fine["mean"] - plain["mean"]) < 0.3 * plain["sigma"]


def test_the_error_bar_holds_the_difference_between_two_fills(trained):
    model = load_model(trained)
    maps = open_store(trained / "data.zarr").split("test").read(0).maps[:1]
    each = [model.estimator.estimate(gain * maps) for gain in (1, 1.1)]
    pooled = model.answers(np.stack([maps, 1.1 * maps], axis=1), 512)
    expected = np.mean([own.var() for own in each]) + np.var([own.mean() for own in each])
    assert pooled.var() == pytest.approx(expected) and expected > 1.1 * each[0].var()


def test_a_strange_map_gets_no_estimate_unless_forced(trained, tmp_path):
    dust = 40 * np.exp(-((hp.pix2vec(NSIDE, np.arange(MASK.size))[2] / 0.4) ** 2))
    large = write(tmp_path / "large.fits", 1000 * healpy_sky())
    dusty = write(tmp_path / "dusty.fits", healpy_sky() + dust)
    refused = predict(trained, [large, dusty])
    (forced,) = predict(trained, dusty, force=True)

    assert [(p.in_distribution, p.parameters) for p in refused] == [(False, None)] * 2
    assert "is the unit right" in refused[0].messages[0]
    assert "power at ℓ" in refused[1].messages[0]
    assert forced.parameters and not forced.in_distribution


def test_an_estimate_at_the_edge_of_the_prior_says_so(trained, tmp_path):
    paths = [write(tmp_path / f"{a}.fits", healpy_sky(a)) for a in (1.0, 0.4)]
    inside, low = predict(trained, paths, force=True)

    assert inside.messages == []
    assert "piled against the prior's edge at 0.5" in low.messages[-1]


def test_a_copied_model_predicts_alone_and_getdist_reads_its_samples(trained, tmp_path):
    shutil.copytree(trained / "model", tmp_path / "copy")
    path = write(tmp_path / "sky.fits", healpy_sky())
    out = tmp_path / "out"
    (prediction,) = predict(tmp_path / "copy", path, samples=out, plot=out)
    chain = loadMCSamples(str(out / "sky"), no_cache=True)

    found = prediction.parameters["amplitude"]
    assert found == estimate(trained, path)
    assert chain.mean("amplitude") == pytest.approx(found["mean"], abs=0.02 * found["sigma"])
    assert chain.ranges.getLower("amplitude") == 0.5
    assert (out / "sky.png").read_bytes().startswith(b"\x89PNG")
    assert {file.suffix for file in (trained / "model").iterdir()} == {".json", ".safetensors"}


def test_a_damaged_or_newer_model_is_refused(trained, tmp_path):
    copy = shutil.copytree(trained / "model", tmp_path / "copy")
    (copy / "weights.safetensors").write_bytes((copy / "weights.safetensors").read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        predict(copy, [])
    (copy / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="newer cmbforge"):
        predict(copy, [])


def test_running_again_trains_nothing_and_a_changed_run_is_refused(trained, experiment, files_of):
    before = files_of(trained / "model"), (trained / "history.json").read_bytes()
    train(experiment, trained / "data.zarr", trained)
    with pytest.raises(InputError, match=r"training.epochs \(was 10, now 3\)"):
        run(load_experiment(experiment, ["training.epochs=3"]), trained)
    with pytest.raises(InputError, match=r"instrument\.beam_arcmin"):
        other = load_experiment(experiment, ["instrument.beam_arcmin=1"])
        train(other, trained / "data.zarr", trained.parent / "other")

    assert (files_of(trained / "model"), (trained / "history.json").read_bytes()) == before


def test_another_store_shows_the_bias_of_a_wrong_noise_model(trained, experiment, tmp_path):
    rng = np.random.default_rng(0)
    (tmp_path / "noise").mkdir()
    for number in range(20):
        write(tmp_path / "noise" / f"{number}.fits", rng.normal(0, 2, (3, MASK.size)))
    changes = [f"instrument.noise.maps={tmp_path / 'noise'}", "data={train: 2, val: 2, test: 300}"]
    store = simulate(load_experiment(experiment, changes), tmp_path / "noisier.zarr")
    own = (trained / "metrics.json").read_bytes()
    result = evaluate(trained, data=store.path, overrides=("evaluation.classical=false",))

    scores = result.evaluation.metrics()["estimators"]["network"]["amplitude"]
    assert scores["bias"] > 5 * scores["bias_error"]
    assert "3 for test, each used 100.0 times" in (result.folder / "report.html").read_text("utf-8")
    assert (trained / "metrics.json").read_bytes() == own


def test_two_workers_continue_from_an_earlier_runs_weights(
    trained, experiment, tmp_path, two_cores
):
    changes = [f"training.init_from={trained}", "training.epochs=1", "training.learning_rate=1e-6"]
    train(load_experiment(experiment, changes), trained / "data.zarr", tmp_path / "more", workers=2)
    before, after = (
        json.loads((r / "history.json").read_text()) for r in (trained, tmp_path / "more")
    )

    best = min(epoch["val_loss"] for epoch in before["epochs"])
    assert after["epochs"][0]["val_loss"] == pytest.approx(best, abs=0.01)
    assert after["steps"] == -(-sum(open_store(trained / "data.zarr").split("train").sizes) // 128)


def test_imported_maps_train_and_are_never_scored_once_seen(trained, experiment, tmp_path):
    amplitudes = np.random.default_rng(0).uniform(0.5, 1.5, 200)
    for number, amplitude in enumerate(amplitudes):
        np.save(tmp_path / f"{number}.npy", healpy_sky(amplitude, seed=number))
    rows = [f"{number}.npy,{amplitude}\n" for number, amplitude in enumerate(amplitudes)]
    (tmp_path / "table.csv").write_text("".join(["file,amplitude\n", *rows]))
    changes = [f"training.init_from={trained}", "data={train: 2, val: 1, test: 2}"]
    first, second = (load_experiment(experiment, [*changes, f"seed={seed}"]) for seed in "12")
    for name, settings in [("first", first), ("second", second)]:
        files = tmp_path, tmp_path / "table.csv", tmp_path / name
        import_maps(settings, *files, options=MapOptions("uK", "ring"))
    train(first, tmp_path / "first", tmp_path / "run")

    assert (
        evaluate(tmp_path / "run").evaluation.metrics()["estimators"]["network"]["amplitude"]["r2"]
        > 0.7
    )
    with pytest.raises(InputError, match=r"has learned from \d+ of the test skies"):
        evaluate(tmp_path / "run", data=tmp_path / "second")
