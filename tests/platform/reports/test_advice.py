from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from cmbforge.analysis.bounds.fisher import FisherBound
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.scoring.comparison import Evaluation
from cmbforge.analysis.scoring.examples import Example
from cmbforge.platform.cli.output import print_evaluation
from cmbforge.platform.evaluate import Result
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.reports.advice import advice
from cmbforge.platform.reports.score_tables import Table
from cmbforge.simulations.priors import Priors
from cmbforge.training.networks import build_network


def advised(factor, *, name="harmonic", sigma=0.05, gap=0.0, mask=(True,)):
    rng, priors = np.random.default_rng(0), Priors({"x": (0, 1)})
    truth = priors.draw(2000, rng=rng)
    estimates = {"network": Estimates(truth + factor * sigma * rng.standard_normal(truth.shape))}
    example = replace(Example(np.ones((1, 12))), instrument=SimpleNamespace(mask=np.array(mask)))
    bound = FisherBound({"x": sigma}, "given", np.ones(1))
    evaluation = Evaluation(priors, truth, estimates, bound, {}, {}, example)
    network = build_network(name, nside=4, channels=1, outputs=1)
    history = [{"train_loss": -2.0, "val_loss": gap - 2}]
    return advice(evaluation, load_experiment("tau"), network, history)


def test_a_network_near_the_limit_gets_no_advice():
    assert advised(1.05) is None


@pytest.mark.parametrize(
    ("case", "cure"),
    [
        ({}, "more training.epochs or a larger data.train"),
        ({"name": "resnet"}, "model.name=harmonic"),
        ({"gap": 0.3}, "a larger data.train, or else more training.weight_decay"),
        ({"mask": (True, False)}, "data.train or more model.steps for the mask"),
        ({"sigma": 0.001}, "more model.weightings or a narrower prior"),
    ],
)
def test_a_far_one_is_told_what_suits_it(case, cure):
    found = advised(2, **case)
    assert found.startswith("The network is far from the limit in x")
    assert found.endswith(f"{cure}.")


def test_the_command_and_a_notebook_show_it(tmp_path, capsys):
    metrics = {"verdict": "Far", "notes": [], "advice": "Try harder."}
    result = Result(None, tmp_path, metrics, Table(["a"], [["b"]]))
    print_evaluation(result)
    assert "Far\nTry harder.\nReport" in capsys.readouterr().out
    assert "Try harder." in result._repr_html_()
