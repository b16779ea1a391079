"""From a trained model and a sky to a posterior, and how that agrees with `predict`."""

import json
from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from getdist import loadMCSamples
from typer.testing import CliRunner

from cmbforge.platform.cli import app
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.models.standing import UNCHECKED
from cmbforge.platform.models.trained import load_model
from cmbforge.platform.predict import predict
from cmbforge.simulations.errors import InputError

FACTS = {"unit": "uK", "ordering": "ring"}


@pytest.fixture
def sky(released_runs):
    return np.load(released_runs / "maps/0.npy").reshape(-1)


@pytest.mark.parametrize("name", ["imported", "several", "simulated"])
def test_a_posterior_has_the_numbers_of_predict_and_of_the_release(released_runs, name):
    released = json.loads((released_runs / "answers.json").read_text())[name]
    model, path = load_model(released_runs / name), released_runs / released["map"]
    (prediction,) = predict(model, path, MapOptions("uK", "ring"), force=True)
    for sky in (path, np.load(path)):
        posterior = model.posterior(sky, force=True, **FACTS)
        assert posterior.parameters == prediction.parameters
        assert posterior.in_distribution == released["in_distribution"]
    assert model.posterior(path, force=True, **FACTS).messages == prediction.messages
    for parameter, then in released["parameters"].items():
        now = posterior.mean[parameter], posterior.sigma[parameter]
        assert now == pytest.approx((then["mean"], then["sigma"]), abs=1e-4)
        assert posterior.interval(parameter, 0.95) == pytest.approx(then["interval_95"], abs=1e-4)


def test_the_density_integrates_to_one_and_has_the_moments_of_the_draws(peak_model, sky):
    posterior = peak_model.posterior(sky, **FACTS)
    x = np.linspace(2, 5, 2001)
    density = np.exp(posterior.log_prob({"ell_p": x}))
    assert np.trapezoid(density, x) == pytest.approx(1, abs=1e-4)
    assert np.trapezoid(x * density, x) == pytest.approx(posterior.mean["ell_p"], abs=0.005)
    np.testing.assert_allclose(np.exp(posterior.log_likelihood({"ell_p": x})), 3 * density)


def test_one_sky_in_any_convention_has_one_posterior(peak_model, sky, tmp_path):
    expected = peak_model.posterior(sky, **FACTS).mean
    hp.write_map(tmp_path / "sky.fits", sky * 1e-6, column_units="K", dtype=float)
    nested = hp.ma(hp.reorder(sky, r2n=True) / 1000)
    assert peak_model.posterior(tmp_path / "sky.fits").mean == pytest.approx(expected)
    assert peak_model.posterior(nested, unit="mK", ordering="nested").mean == pytest.approx(
        expected
    )


def test_channels_are_stacked_or_listed_and_keep_their_values(released_runs, tmp_path):
    model = load_model(released_runs / "simulated")
    sky = np.load(released_runs / "simulated.npy").reshape(4, -1).astype(np.float32)
    before = sky.copy()
    expected = model.posterior(sky, force=True, **FACTS).mean
    np.save(tmp_path / "143.npy", sky[2:] / 1000)
    for channels, unit in [
        (list(sky), "uK"),
        ([sky[:2], list(sky[2:])], "uK"),
        ([sky[:2], tmp_path / "143.npy"], ["uK", "mK"]),
    ]:
        found = model.posterior(channels, force=True, unit=unit, ordering="ring")
        assert found.mean == pytest.approx(expected, rel=1e-5)
    np.testing.assert_array_equal(sky, before)
    with pytest.raises(InputError, match="the array make only 1"):
        model.posterior(sky[:2], **FACTS)


def test_predict_takes_many_skies_in_arrays(peak_model, released_runs):
    paths = [released_runs / f"maps/{number}.npy" for number in range(3)]
    skies = np.array([np.load(path).reshape(1, -1) for path in paths])
    expected = [p.parameters["ell_p"]["mean"] for p in predict(peak_model, paths, **FACTS)]
    for maps, last in [(skies, "the array[2]"), (list(skies), "array 3"), (iter(skies), "array 3")]:
        found = predict(peak_model, maps, **FACTS)
        assert [p.parameters["ell_p"]["mean"] for p in found] == pytest.approx(expected)
        assert found[-1].source == last


def test_a_strange_map_gets_a_posterior_only_by_force(peak_model, sky):
    with pytest.raises(InputError, match=r"unlike the training maps.*`force`"):
        peak_model.posterior(sky, unit="mK", ordering="ring")
    forced = peak_model.posterior(sky, unit="mK", ordering="ring", force=True)
    assert not forced.in_distribution and "unlike the training maps" in repr(forced)


@pytest.mark.parametrize("fault", [UNCHECKED, "Its intervals fail."])
def test_no_force_gets_a_posterior_from_a_model_that_has_not_passed(peak_model, sky, fault):
    model = replace(peak_model, fault=fault)
    with pytest.raises(InputError, match=fault):
        model.posterior(sky, force=True, **FACTS)
    assert fault in repr(model) and fault in model._repr_html_()


def test_a_model_of_points_has_no_posterior(peak_model, sky):
    experiment = load_experiment(peak_model.experiment, ["training.loss=mse"])
    with pytest.raises(InputError, match=r"training\.loss=posterior"):
        replace(peak_model, experiment=experiment).posterior(sky, force=True, **FACTS)


def test_nothing_is_guessed_about_a_sky(peak_model, sky):
    holed = np.where(np.arange(sky.size) == 3, hp.UNSEEN, sky)
    for given, facts, words in [
        (sky, {"unit": "uK"}, "does not state its pixel ordering"),
        (sky, {"ordering": "ring"}, "does not state its unit"),
        (holed, FACTS, "1 unseen pixels"),
        (np.tile(sky, (2, 1, 1)), FACTS, "of one sky, and there are several"),
        ([sky[None], sky[None]], FACTS, "of one sky, and there are several"),
        ([], FACTS, "there is none"),
        (None, FACTS, "give real HEALPix maps"),
    ]:
        with pytest.raises(InputError, match=words):
            peak_model.posterior(given, force=True, **facts)


def test_a_model_shows_what_it_reads_and_estimates(peak_model):
    assert repr(peak_model).splitlines() == [
        "Model: a harmonic network for T at nside 2, 1 channel(s), 100% of the sky",
        "  ell_p ~ Uniform from 2 to 5",
        "  It has passed its checks on unseen maps.",
    ]


def test_a_chain_has_its_log_density_and_labels(released_runs, tmp_path):
    model, path = load_model(released_runs / "several"), released_runs / "several.npy"
    predict(model, path, force=True, samples=tmp_path, **FACTS)
    chain = loadMCSamples(str(tmp_path / "several"), no_cache=True)
    posterior = model.posterior(path, force=True, **FACTS)
    assert [name.label for name in chain.paramNames.names][:2] == [r"\ell_p", r"\ell_p^{E}"]
    np.testing.assert_allclose(chain.loglikes, -posterior.log_prob(chain.samples), atol=1e-5)


def test_the_command_prints_a_limit(released_runs):
    words = ["predict", str(released_runs / "searched"), str(released_runs / "maps/0.npy")]
    words += ["--unit=uK", "--ordering=ring"]
    (entry,) = json.loads(CliRunner().invoke(app, [*words, "--json"]).stdout)
    found = entry["parameters"]["ell_p"]
    assert [*found] == ["mean", "sigma", "interval_68", "interval_95", "lower_limit_95"]
    printed = CliRunner().invoke(app, words)
    assert printed.stdout.endswith(f"ell_p > {found['lower_limit_95']:.1f} (95%)\n")
    assert "train with a wider prior" in printed.stderr
