"""Training on arrays is as honest as `import` and `train`, and leaves nothing behind."""

import json
import subprocess
import sys

import healpy as hp
import numpy as np
import pytest
from typer.testing import CliRunner

import cmbforge
from cmbforge import InputError
from cmbforge.platform.cli import app

PRIORS = {"power": (0.5, 1.5)}
RING = {"unit": "mK", "ordering": "ring"}
KEPT = hp.pix2vec(4, np.arange(192))[2] > -0.4


def white_maps(count, rng):
    """Of unknown variance, which n cells measure to sqrt(2 / n) of itself. In mK."""
    power = rng.uniform(0.5, 1.5, count)
    return 1e-3 * np.sqrt(power)[:, None] * rng.standard_normal((count, 192)), {"power": power}


@pytest.fixture(scope="module")
def model():
    maps, parameters = white_maps(4000, np.random.default_rng(0))
    maps[:, ~KEPT] = np.nan
    return cmbforge.fit(maps, parameters, priors=PRIORS, mask=KEPT, **RING)


@pytest.mark.slow
def test_the_posterior_is_near_the_exact_one(model, rng):
    assert model.fault is None
    grid, pulls, widths = np.linspace(0.5, 1.5, 500), [], []
    for sky in white_maps(20, rng)[0]:
        exact = -0.5 * (np.sum((1e3 * sky[KEPT]) ** 2) / grid + KEPT.sum() * np.log(grid))
        weights = np.exp(exact - exact.max())
        mean = np.average(grid, weights=weights)
        sigma = np.average((grid - mean) ** 2, weights=weights) ** 0.5
        posterior = model.posterior(sky, force=True, **RING)
        pulls.append((posterior.mean["power"] - mean) / sigma)
        widths.append(posterior.sigma["power"] / sigma)
    assert np.sqrt(np.mean(np.square(pulls))) < 0.8
    assert 0.9 < np.mean(widths) < 1.35
    assert model.metrics["test_size"] == pytest.approx(4000 / 12, abs=1)
    assert model.metrics["estimators"]["network"]["power"]["coverage_95"] > 0.9


@pytest.mark.slow
def test_the_bias_is_given_against_a_nuisance_of_the_users_maps(rng):
    maps, parameters = white_maps(1200, rng)
    gain = rng.uniform(0.8, 1.2, 1200)
    settings = {"sky.nuisance.gain": [0.8, 1.2], "training.epochs": 30}
    model = cmbforge.fit(
        gain[:, None] * maps, parameters | {"gain": gain}, priors=PRIORS, overrides=settings, **RING
    )
    assert model.metrics["against_nuisance"]["network"]["power"]["gain"]["bias_trend"] > 0.05


@pytest.mark.slow
def test_a_strange_map_is_refused(model, rng):
    with pytest.raises(InputError, match="unlike the training maps"):
        model.posterior(rng.standard_normal(192), **RING)


@pytest.mark.slow
def test_many_predictions_show_briefly(model, rng):
    predictions = cmbforge.predict(model, white_maps(25, rng)[0][:, None], force=True, **RING)
    shown = predictions._repr_html_()
    assert (len(predictions), shown.count("<table>")) == (25, 10)
    assert "and 15 more" in shown


@pytest.mark.slow
def test_a_saved_model_gives_the_same_answers(model, rng, tmp_path):
    sky = 1e-3 * rng.standard_normal(192)
    np.save(tmp_path / "sky.npy", sky)
    for _ in range(2):
        model.save(tmp_path / "model")
    loaded = cmbforge.load_model(tmp_path / "model")
    assert loaded.metrics == json.loads(json.dumps(model.metrics))
    assert loaded.posterior(sky, **RING).mean == model.posterior(sky, **RING).mean
    words = f"predict {tmp_path}/model {tmp_path}/sky.npy --unit mK --ordering ring --json"
    (found,) = json.loads(CliRunner().invoke(app, words.split()).stdout)
    assert found["parameters"]["power"]["mean"] == model.posterior(sky, **RING).mean["power"]
    with pytest.raises(InputError, match="other files"):
        model.save(tmp_path)


@pytest.mark.slow
def test_intervals_that_fail_are_not_quoted(rng, monkeypatch, tmp_path):
    monkeypatch.setattr("cmbforge.platform.models.standing.miscalibration", lambda *_: "they miss")
    maps, parameters = white_maps(200, rng)
    failed = cmbforge.fit(maps, parameters, priors=PRIORS, out=tmp_path, **RING)
    for model in (failed, cmbforge.load_model(tmp_path)):
        with pytest.raises(InputError, match="they miss"):
            model.posterior(maps[0], **RING)


@pytest.mark.slow
def test_it_needs_no_ray_and_writes_nothing(tmp_path):
    script = """
import sys
sys.modules["ray"] = sys.modules["zarr"] = None
import numpy as np, torch, cmbforge
rng, state = np.random.default_rng(0), torch.get_rng_state()
maps, values = rng.standard_normal((200, 2, 192)), rng.normal(1, 0.1, 200)
model = cmbforge.fit(
    maps, {"x": values}, priors={"x": {"normal": (1, 0.1)}}, unit="uK", ordering="nested",
    mask=np.arange(192) > 40, overrides={"training.epochs": 1},
)
print(model.experiment.sky.fields, torch.equal(state, torch.get_rng_state()))
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.stdout.split() == ["QU", "True"], result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"priors": None}, "state it, as priors="),
        ({"priors": {"power": (0.6, 1.5)}}, "outside its prior"),
        ({"priors": {"power": (0, 5)}}, "only a part"),
        ({"priors": {"tau": (0, 1)}}, "tau has a prior but no values"),
        ({"priors": {"tau": (0, 1)}, "experiment": "peak-t"}, "tau has a prior but no values"),
        ({"parameters": {"power": np.ones(7)}}, "there are 200 maps"),
        ({"parameters": np.ones(200)}, "no names"),
        ({"maps": np.ones((200, 191))}, "12 nside"),
        ({"maps": np.ones(192)}, r"\(sample, cell\)"),
        ({"maps": np.full((200, 192), np.nan)}, "unseen pixels"),
        ({"sky": np.arange(200) % 2}, "too few"),
        ({"unit": None}, "unit"),
        ({"device": "abacus"}, "device='cpu'"),
        ({"epochs": 3}, "epochs"),
    ],
)
def test_a_mistake_is_named(rng, change, cause):
    maps, parameters = white_maps(200, rng)
    with pytest.raises(InputError, match=cause):
        cmbforge.fit(**{"maps": maps, "parameters": parameters, "priors": PRIORS} | RING | change)
