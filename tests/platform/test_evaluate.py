"""Where an evaluation runs, and what it keeps for later."""

import sys
import threading
from dataclasses import replace
from pathlib import Path
from shutil import unpack_archive

import numpy as np
import pytest

from cmbforge import evaluate, load_experiment, load_model, predict
from cmbforge.platform.models.memo import MEMO, unsealed
from cmbforge.platform.runtime.spreading import Spreader

PLUG_INS = """
import os
from pathlib import Path

import numpy as np
from cmbforge import ClassicalEstimator

class Calibrated(ClassicalEstimator):
    runs = fitted = 0

    def __init__(self, memo):
        if "calibrated/width" not in memo:
            Calibrated.runs += 1
            memo["calibrated/width"] = np.array([0.5])
        self.width = memo["calibrated/width"]

    def estimate(self, maps):
        Calibrated.fitted += len(maps)
        return 3 + np.tanh(maps[:, 0, :1]), self.width

class Fragile(ClassicalEstimator):
    def __init__(self, grave):
        self.grave, self.home = Path(grave), os.getpid()

    def measure(self, maps):
        if os.getpid() != self.home and not self.grave.exists():
            self.grave.touch()
            os._exit(1)
        return maps[:, 0, :1]

    def estimate(self, measurements):
        return 3 + np.tanh(measurements), 1
"""
CALIBRATED = {"evaluation.estimators": ["my_fits:Calibrated"]}
OBSERVED = {"unit": "uK", "ordering": "ring", "force": True, "allow": ["my_fits:Calibrated"]}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_fits.py").write_text(PLUG_INS)
    archive = Path(__file__).parent / "released" / "ff6033a-runs.tar.xz"
    unpack_archive(archive, tmp_path, filter="data")
    yield tmp_path / "searched"
    sys.modules.pop("my_fits", None)


def with_estimator(run):
    model = load_model(run)
    return replace(model, experiment=load_experiment(model.experiment, CALIBRATED))


def test_monte_carlo_results_are_made_once_and_travel_with_the_model(run, monkeypatch, files_of):
    monkeypatch.setitem(sys.modules, "ray", None)
    sky = np.random.default_rng(0).standard_normal(48)
    predict(with_estimator(run), sky, classical=True, **OBSERVED)
    assert not (run / "model" / MEMO).exists()

    estimator = sys.modules["my_fits"].Calibrated
    evaluate(run, overrides=CALIBRATED, workers=1)
    load_model(run).save("copy")
    load_model(run).save("copy")
    before = files_of(Path("copy"))
    (found,) = predict(with_estimator("copy"), sky, classical=True, **OBSERVED)
    assert found.classical["calibrated"]["ell_p"]["sigma"] == 0.5
    assert estimator.runs == 2
    assert files_of(Path("copy")) == before

    whole = (run / "model" / MEMO).read_bytes()
    for content, runs in [(whole, 2), (whole[:20], 3), (whole.replace(b"\xe0?", b"\xf0?"), 4)]:
        (run / "model" / MEMO).write_bytes(content)
        evaluate(run, overrides=CALIBRATED)
        assert estimator.runs == runs
        assert (run / "model" / MEMO).read_bytes() == whole

    model = load_model(run)
    assert not unsealed(model.memo, model.experiment, {**model.tables, "mask": np.zeros(48)})
    for change in ({"model.lmax": 4}, {"instrument.noise.sigma": 7}):
        assert not unsealed(model.memo, load_experiment(model.experiment, change), model.tables)


def test_a_figure_and_the_classical_answer_share_one_fit(run):
    sky, model = np.random.default_rng(0).standard_normal(48), with_estimator(run)
    (drawn,) = predict(model, sky, classical=True, plot="figures", **OBSERVED)
    assert sys.modules["my_fits"].Calibrated.fitted == 1
    assert drawn.classical == predict(model, sky, classical=True, **OBSERVED)[0].classical


@pytest.mark.parametrize(
    "held", [threading.Lock(), np.empty(10**8, np.uint8)], ids=["no pickle", "too large"]
)
def test_what_cannot_be_sent_stays_in_this_thread_if_it_is_the_users(held):
    spread = Spreader(workers=1, has_own_code=True)
    found = spread(lambda _: (id(held), threading.get_ident()), range(5), core_seconds=40)
    assert set(found) == {(id(held), threading.get_ident())}


@pytest.mark.slow
def test_scores_are_the_same_in_threads_and_on_workers_that_die(run, monkeypatch):
    own = {"evaluation.estimators": {"my_fits:Fragile": {"grave": str(run / "grave")}}}
    plain, here = evaluate(run), evaluate(run, overrides=own)
    monkeypatch.setattr("cmbforge.analysis.batches.TRIAL_PIECES", 0)
    monkeypatch.setattr("cmbforge.analysis.batches.CHEAP_SECONDS", -1)
    in_threads = evaluate(run)
    assert not (run / "grave").exists()
    monkeypatch.setattr("cmbforge.platform.runtime.spreading.FEWEST_SECONDS", -10)
    on_ray = evaluate(run, overrides=own, workers=1)
    assert (run / "grave").exists()

    for ours, theirs in [(in_threads, plain), (on_ray, here)]:
        assert list(ours.evaluation.estimates) == list(theirs.evaluation.estimates)
        for name, estimates in theirs.evaluation.estimates.items():
            assert ours.evaluation.estimates[name].mean == pytest.approx(estimates.mean, rel=1e-5)
