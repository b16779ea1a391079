"""f_NL from an experiment to its scores, on skies small enough for seconds."""

import numpy as np
import pytest
import torch

from cmbforge.analysis.evaluation import evaluate
from cmbforge.analysis.fnl import KswEstimator
from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.model import new_estimator
from cmbforge.simulations.samples import ChunksInMemory
from cmbforge.training.loop import fit
from cmbforge.training.recipe import Recipe
from cmbforge.training.survey import Survey

pytestmark = pytest.mark.slow

SMALL = ["sky.nside=8", "sky.lmax=16", "sky.priors.fnl=[-600, 600]"]


@pytest.fixture(scope="module")
def tables():
    """Shared, so that CAMB runs once."""
    tables = {}
    build_simulator(load_experiment("fnl-quick", SMALL), tables)
    return {name: table for name, table in tables.items() if name.startswith("radial/")}


def skies(simulator, split, count):
    starts = range(0, count, 500)
    return ChunksInMemory([simulator.simulate(1, split, range(s, s + 500)) for s in starts])


def test_the_network_learns_its_way_to_the_fisher_bound(tables):
    experiment = load_experiment("fnl-quick", SMALL)
    simulator = build_simulator(experiment, dict(tables))
    train = skies(simulator, "train", 8000)
    torch.manual_seed(0)
    estimator = new_estimator(experiment)
    estimator.adapt(Survey.of(simulator.instrument, simulator.priors, None), train.read(0).maps)
    fit(estimator, train, skies(simulator, "val", 1000), Recipe(40, 256, 0.01))
    evaluation = evaluate(
        skies(simulator, "test", 2000), simulator.priors, estimator.estimate, simulator
    )
    metrics = evaluation.metrics()
    network, ksw = (metrics["estimators"][name]["fnl"] for name in ("network", "ksw"))

    assert 0.95 < network["scatter_over_slope"] / metrics["fisher_sigma"]["fnl"] < 1.15
    assert network["mae"] == pytest.approx(metrics["best_possible"]["mae"], rel=0.06)
    assert ksw["slope"] == pytest.approx(1, abs=3 * ksw["slope_error"])
    assert evaluation.leak is None


def test_ksw_on_a_cut_sky_has_unit_slope_and_its_stated_error(tables):
    experiment = load_experiment("fnl-quick", [*SMALL, "instrument.mask.galactic_cut_deg=15"])
    simulator = build_simulator(experiment, dict(tables))
    ksw = KswEstimator(simulator.sky.tables, simulator)
    fresh = simulator.simulate(1, "test", range(1500))
    below, above = (ksw.measure(fresh.at(np.array([fnl])).maps) for fnl in (-20, 20))

    assert np.mean(above - below) / 40 == pytest.approx(1, abs=0.08)
    assert np.std(above + below) / 2 == pytest.approx(ksw.sigma, rel=0.15)
