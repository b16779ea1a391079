"""f_NL from an experiment to its scores, on skies small enough for seconds."""

import json
from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
import torch

from cmbforge.analysis.bispectrum import fnl_fisher_sigma
from cmbforge.analysis.classical import baselines
from cmbforge.analysis.estimators.ksw import Ksw
from cmbforge.analysis.ksw import KSW
from cmbforge.analysis.side_by_side import evaluate
from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.models.saved import new_estimator
from cmbforge.platform.predict import predict
from cmbforge.platform.run import run
from cmbforge.simulations.conventions import T_CMB
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.harmonics import to_healpy
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.samples import AtFixedValues, ChunksInMemory, Samples
from cmbforge.simulations.sphere.transform import synthesise
from cmbforge.training.data.fixed_stage import FixedStage
from cmbforge.training.loop import fit
from cmbforge.training.recipe import Recipe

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


@pytest.mark.parametrize(
    "change",
    [
        "instrument.mask.galactic_cut_deg=15",
        "instrument.noise={sigma: 20, scan_contrast: 9}",
        "sky.lmax=23",
    ],
    ids=["cut", "uneven", "aliased"],
)
def test_ksw_has_unit_slope_and_its_stated_error(tables, change, monkeypatch):
    for module in ("analysis.estimators.ksw", "simulations.least_squares"):  # as above nside 32
        monkeypatch.setattr(f"cmbforge.{module}.LARGEST_EXACT_NSIDE", 4)
    experiment = load_experiment("fnl-quick", [*SMALL, change])
    simulator = build_simulator(experiment, {} if "lmax" in change else dict(tables))
    ksw = Ksw(simulator)
    fresh = simulator.simulate(1, "test", range(1500))
    below, above = (ksw.measure(fresh.at(np.array([fnl])).maps) for fnl in (-20, 20))

    assert np.mean(above - below) / 40 == pytest.approx(1, abs=0.08)
    assert np.std(above + below) / 2 == pytest.approx(ksw.sigma, rel=0.15)


def test_the_error_bar_of_ksw_grows_with_fnl(tables):
    simulator = build_simulator(load_experiment("fnl-quick", SMALL), dict(tables))
    ksw = Ksw(simulator)
    fnl = np.array([3 * ksw.sigma])
    found = ksw.estimate(ksw.measure(simulator.simulate(1, "test", range(1000)).at(fnl).maps))
    assert found.mean.std() > 1.25 * ksw.sigma
    assert found.sigma.mean() == pytest.approx(found.mean.std(), rel=0.2)


def test_under_a_normal_prior_ksw_gives_the_posterior_over_uncertain_noise(tables):
    changes = ["sky.priors.fnl={normal: [100, 200]}", "instrument.noise.sigma=20"]
    changes.append("instrument.nuisance.noise_level=[0.5, 1.5]")
    simulator = build_simulator(load_experiment("fnl-quick", [*SMALL, *changes]), dict(tables))
    found, samples = baselines(simulator), simulator.simulate(1, "test", range(1000))
    ksw, bound = found.estimates(samples.maps)["ksw"], found.bound()

    expected = (bound.sigma["fnl"] ** -2 + 200**-2) ** -0.5
    assert np.std(ksw.mean - samples.parameters) == pytest.approx(expected, rel=0.08)
    assert ksw.covers(samples.parameters, 0.68).mean() == pytest.approx(0.68, abs=0.045)
    assert bound.best_scores["mae"] == pytest.approx(expected * np.sqrt(2 / np.pi), rel=0.01)
    assert "noise_level" in found.estimators["ksw"].caveat


def test_a_foreground_costs_the_modes_that_it_lies_in(tables):
    clean = build_simulator(load_experiment("fnl-quick", SMALL), dict(tables))
    radial, instrument = clean.sky.tables, clean.instrument
    quadrupoles = synthesise(np.eye(9, dtype=np.float32)[4:, None], instrument.nside)
    foregrounds = tuple(Template(template, (0, 1e5)) for template in quadrupoles)
    found = baselines(replace(clean, instrument=replace(instrument, foregrounds=foregrounds)))

    expected = fnl_fisher_sigma(radial, np.arange(radial.lmax + 1) > 2)
    assert expected > 1.05 * fnl_fisher_sigma(radial)
    assert found.bound().sigma["fnl"] == pytest.approx(expected, rel=1e-3)
    assert "foregrounds" in found.withheld["ksw"]


def test_the_bound_follows_the_multipoles_that_are_read(tables):
    simulator = build_simulator(load_experiment("fnl-quick", SMALL), dict(tables))
    radial, whole = simulator.sky.tables, baselines(simulator, None).bound()
    part = baselines(simulator, None, multipoles=range(4, 11)).bound()
    expected = fnl_fisher_sigma(radial, np.isin(np.arange(radial.lmax + 1), range(4, 11)))
    assert part.sigma["fnl"] == pytest.approx(expected, rel=1e-3)
    assert expected > 1.5 * whole.sigma["fnl"]
    assert "from ℓ = 4 to 10" in part.method
    assert part.ceiling == whole.ceiling


def test_aliased_triangles_leave_no_bound_and_an_unknown_gain_no_ksw(tables):
    simulator = build_simulator(load_experiment("fnl-quick", SMALL), dict(tables))
    instrument = simulator.instrument
    coarse = replace(instrument, preparation=Preparation("T", np.ones(192, bool)))
    assert np.isnan(baselines(replace(simulator, instrument=coarse)).bound().sigma["fnl"])
    uncertain = instrument.doubting(gain=(0.8, 1.2))
    assert "gain" in baselines(replace(simulator, instrument=uncertain)).withheld["ksw"]


def test_the_presets_bispectra_are_computed_once_for_each_sky(rng):
    """At high lmax, most triples of filters close no triangle. They must not count as curved."""
    experiment = load_experiment("fnl")
    stage = new_estimator(experiment).network.sums
    maps = rng.standard_normal((8, 1, 1, 192**2), dtype=np.float32)
    samples = Samples(maps, np.zeros((8, 1)), np.arange(8), 1e-5 * np.roll(maps, 1, axis=0))
    fixed = FixedStage(stage, experiment.priors, torch.device("cpu"))
    assert fixed.suits(ChunksInMemory([samples]))


def test_ten_values_of_each_sky_are_the_same_in_every_epoch(tables):
    simulator = build_simulator(load_experiment("fnl-quick", SMALL), dict(tables))
    stored = simulator.simulate(1, "train", range(3))
    tenfold = AtFixedValues(ChunksInMemory([stored]), simulator.priors, 10, [1])
    first, again = (Samples.join([tenfold.read(n) for n in range(10)]) for _ in range(2))

    assert (np.bincount(first.sky).tolist(), len(np.unique(first.parameters))) == ([10] * 3, 30)
    np.testing.assert_array_equal(first.maps, again.maps)
    np.testing.assert_array_equal(first.maps[3:6], stored.at(first.parameters[3:6]).maps)


def test_the_papers_preset_runs_on_files_of_pairs_and_gives_both_scores(tables, tmp_path, rng):
    simulator = build_simulator(load_experiment("fnl-quick", SMALL), dict(tables))
    pairs = np.stack(simulator.sky.pairs(np.arange(30), rng=rng), axis=1)
    for number, pair in enumerate(to_healpy(pairs)[:, :, 0] / T_CMB):
        for part, alm in zip(("l", "nl"), pair, strict=True):
            hp.write_alm(tmp_path / f"alm_{part}_{number + 1:04}_v3.fits", alm.astype(complex))
    changes = [f"sky.path={tmp_path}", "data={train: 12, val: 6, test: 12}", "training.epochs=2"]
    run(load_experiment("fnl-paper", [*SMALL, *changes]), tmp_path / "run")
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())

    assert (metrics["test_size"], metrics["seen_skies"]["size"]) == (12, 12)
    assert "seen skies (diagnostic)" in (tmp_path / "run" / "report.html").read_text("utf-8")

    sky = hp.alm2map(to_healpy(pairs[0, 0])[0].astype(complex), 8)
    np.save(tmp_path / "sky.npy", sky)
    options = {"options": MapOptions("uK", "ring"), "force": True, "classical": True}
    (prediction,) = predict(tmp_path / "run", tmp_path / "sky.npy", **options)
    ksw = prediction.classical["ksw"]["fnl"]
    direct = KSW.build(simulator.sky.tables)(pairs[:1, 0])[0]
    assert ksw["mean"] == pytest.approx(direct, abs=0.02 * ksw["sigma"])
