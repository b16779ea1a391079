"""A classical estimator of the user's own, beside the built-in ones."""

import sys
from types import ModuleType

import numpy as np
import pytest

from cmbforge.analysis.classical import baselines
from cmbforge.analysis.estimators import ClassicalEstimator
from cmbforge.analysis.side_by_side import evaluate
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.samples import ChunksInMemory


class Variance(ClassicalEstimator):
    def __init__(self, simulator, skies=200):
        known = simulator.simulate(0, "val", range(skies))
        ratios = known.maps.var(axis=(1, 2)) / known.parameters[:, 0]
        self.unit, self.error = ratios.mean(), ratios.std() / ratios.mean()

    def estimate(self, maps):
        amplitude = maps.var(axis=(1, 2))[:, None] / self.unit
        return amplitude, self.error * amplitude


class Drawn(ClassicalEstimator):
    def __init__(self, simulator):
        self.draws = simulator.priors.quantile((np.arange(500)[:, None] + 0.5) / 500)

    def estimate(self, maps):
        return np.tile(self.draws, (len(maps), 1, 1))


class Flat(ClassicalEstimator):
    def estimate(self, maps):
        return maps.var(axis=(1, 2))


class Exact(Flat):
    pass


class Elsewhere(Flat):
    @classmethod
    def applies(cls, simulator):
        return False


class Namesake(Flat):
    def __init__(self, spread, memo="mine", multipoles=10, **options):
        self.given = spread, memo, multipoles, set(options)


class Asking(Flat):
    def __init__(self, multipoles, memo):
        memo["asking"] = np.array(multipoles)


@pytest.fixture(autouse=True)
def own(monkeypatch):
    module = ModuleType("own")
    classes = Variance, Drawn, Flat, Exact, Elsewhere, Namesake, Asking, dict
    vars(module).update({each.__name__: each for each in classes})
    monkeypatch.setitem(sys.modules, "own", module)


def test_it_is_scored_under_the_name_of_its_class(experiment):
    simulator = experiment()
    test = ChunksInMemory([simulator.simulate(1, "test", range(n, n + 400)) for n in (0, 400)])
    chosen = {"own:Variance": {"skies": 400}, "own:Drawn": {}, "own:Elsewhere": {}}
    metrics = evaluate(
        test, simulator.priors, lambda maps: np.ones((len(maps), 1)), simulator, estimators=chosen
    ).metrics()
    scores = {name: own["amplitude"] for name, own in metrics["estimators"].items()}

    assert list(scores) == ["network", "exact", "chi2", "variance", "drawn"]
    assert scores["exact"]["rmse"] < scores["variance"]["rmse"] < scores["drawn"]["rmse"]
    assert scores["drawn"]["rmse"] == pytest.approx(12**-0.5, rel=0.05)
    for name in ("variance", "drawn"):
        assert scores[name]["coverage_68"] == pytest.approx(0.68, abs=0.06)
    assert "elsewhere is withheld: it does not apply to this experiment." in metrics["notes"]


def test_it_gets_the_multipoles_and_the_memo_only_if_it_cannot_do_without(experiment):
    memo, chosen = {}, {"own:Namesake": {"spread": 2, "multipoles": 7}, "own:Asking": {}}
    found = baselines(experiment(), own=chosen, multipoles=range(2, 5), memo=memo)

    assert found.estimators["namesake"].given == (
        2,
        "mine",
        7,
        {"simulator", "sampler", "gaussian"},
    )
    assert memo["asking"].tolist() == [2, 3, 4]


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"own:Flat": {}}, "return means and positive sigmas"),
        ({"own:Exact": {}}, "rename it"),
        ({"own:dict": {}}, "derive it from"),
        ({"own:Variance": {"skys": 3}}, "did you mean 'skies'"),
        ({"exakt": {}}, "did you mean 'exact'"),
    ],
)
def test_mistakes_are_explained(chosen, message, experiment):
    with pytest.raises(InputError, match=message):
        baselines(experiment(), own=chosen).estimates(np.ones((2, 1, 192), np.float32))
