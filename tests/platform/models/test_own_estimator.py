"""A classical estimator of the user's own, from an experiment to a report and a prediction."""

import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from cmbforge import InputError, evaluate, load_experiment, load_model, predict
from cmbforge.platform.experiment.loading import experiment_yaml
from cmbforge.platform.experiment.own_code import own_classes

PLUG_IN = """
import numpy as np
from cmbforge.analysis.estimators import ClassicalEstimator

class Guess(ClassicalEstimator):
    def __init__(self, simulator, shift=0.0):
        self.mean, self.sigma = simulator.priors.centre + shift, simulator.priors.sigma

    def estimate(self, maps):
        return np.tile(self.mean, (len(maps), 1)), self.sigma
"""
NAME = "my_guess:Guess"


@pytest.fixture
def run(released_runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my_guess.py").write_text(PLUG_IN)
    yield shutil.copytree(released_runs / "searched", tmp_path / "run")
    sys.modules.pop("my_guess", None)


def test_a_stored_run_that_names_one_needs_leave_to_score_it(run):
    experiment = load_experiment(run / "experiment.yaml", {"evaluation.estimators": [NAME]})
    assert own_classes(experiment) == [NAME]
    (run / "experiment.yaml").write_text(experiment_yaml(experiment))
    with pytest.raises(InputError, match=f"--allow {NAME}"):
        evaluate(run)
    assert "my_guess" not in sys.modules

    scores = evaluate(run, allow=[NAME]).metrics["estimators"]["guess"]["ell_p"]
    assert (scores["slope"], scores["intercept"]) == pytest.approx((0, 3.5))
    assert "guess" in (run / "report.html").read_text("utf-8")


def test_it_answers_for_an_observed_map_with_its_options(run):
    model = load_model(run)
    chosen = {"evaluation.estimators": {NAME: {"shift": 0.25}}}
    model = replace(model, experiment=load_experiment(model.experiment, chosen))
    sky = np.random.default_rng(0).standard_normal(48)
    options = {"unit": "uK", "ordering": "ring", "force": True, "classical": True}
    with pytest.raises(InputError, match=f"--allow {NAME}"):
        predict(model, sky, **options)

    (prediction,) = predict(model, sky, allow=[NAME], **options)
    found = prediction.classical["guess"]["ell_p"]
    assert (found["mean"], found["sigma"]) == pytest.approx((3.75, 3 / 12**0.5))
