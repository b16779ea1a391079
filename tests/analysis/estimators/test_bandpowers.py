import pickle
from dataclasses import replace

import healpy as hp
import numpy as np
import pytest

from cmbforge.analysis.classical import baselines
from cmbforge.analysis.estimators.bandpowers import Bandpowers
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.likelihoods.banded import BandLikelihood
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.noise.coloured import ColouredNoise
from cmbforge.simulations.noise.white import WhiteNoise
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.sphere.transform import synthesise
from cmbforge.simulations.threads import serially

X, _, Z = hp.pix2vec(8, np.arange(768), nest=True)
HOLED = (np.abs(Z) > 0.25) & (np.random.default_rng(0).random(768) > 0.03)
CUT = {"nside": 8, "lmax": 23, "mask": HOLED}
TWO = {"amplitude": (0.5, 1.5), "tilt": (0.5, 1.5)}


def bandpowers(simulator, multipoles=range(24), spread=serially, memo=None):
    memo = {} if memo is None else memo
    return Bandpowers(GaussianModel(simulator), "auto", multipoles, spread, memo)


def fits(estimator, maps):
    return estimator.estimate(estimator.measure(maps))


def assert_honest(found, truth):
    pulls, chance = (found.mean - truth) / found.sigma, len(truth) ** -0.5
    assert pulls.mean(axis=0) == pytest.approx(0, abs=3.5 * chance)
    assert found.covers(truth, 0.68).mean(axis=0) == pytest.approx(0.68, abs=1.6 * chance)
    assert found.covers(truth, 0.95).mean(axis=0) == pytest.approx(0.95, abs=0.8 * chance)


@pytest.mark.parametrize("case", ["dipole", "channels"])
def test_it_is_as_good_as_the_exact_likelihood(experiment, case):
    drifts = ColouredNoise(np.tile(0.05 / np.arange(1, 25) ** 2, (2, 1)), np.ones(768))
    uneven = (WhiteNoise(np.tile(0.2 * (1.1 + X), (2, 1))), drifts)
    simulator = {
        "dipole": experiment(bounds=TWO, remove_dipole=True, regularising_noise=1, **CUT),
        "channels": experiment("QU", bounds={"b": (0, 1)}, sigmas=(0.3, 0.1), noises=uneven, **CUT),
    }[case]
    samples, estimator = simulator.simulate(1, "test", range(800)), bandpowers(simulator)
    by_default = baselines(simulator).estimates(samples.maps)
    found, exact = fits(estimator, samples.maps), by_default["exact"]

    assert list(by_default) == ["exact"]
    assert estimator.valid
    assert_honest(found, samples.parameters)
    errors = [np.std(each.mean - samples.parameters, axis=0) for each in (found, exact)]
    assert errors[0] == pytest.approx(errors[1], rel=0.08)
    assert (np.abs((found.mean - exact.mean).mean(axis=0)) < 0.08 * errors[1]).all()


def test_it_marginalises_over_the_sky_the_noise_level_and_a_bright_template(experiment, rng):
    clean = experiment("TQU", sigmas=(2,), **CUT)
    dust = Template(synthesise(rng.standard_normal((1, 3, 100), np.float32), 8)[0], (0, 100))
    instrument = replace(clean.instrument.doubting(noise_level=(0.5, 1.5)), foregrounds=(dust,))
    simulator = replace(clean, instrument=instrument, sky_nuisances=Priors({"tilt": (0.5, 1.5)}))
    samples, estimator = simulator.simulate(1, "test", range(200)), bandpowers(simulator)
    found = fits(estimator, samples.maps)

    assert estimator.valid
    assert_honest(found, samples.parameters)
    assert found.sigma.mean() < 0.15


def test_it_reads_only_its_multipoles_and_keeps_its_work(experiment, rng):
    simulator, memo = experiment(sigmas=(1,), nside=8, lmax=16), {}

    def elsewhere(function, items, core_seconds):
        return map(pickle.loads(pickle.dumps(function)), items)

    first = bandpowers(simulator, range(6, 12), elsewhere, memo)
    maps = simulator.simulate(1, "test", range(8)).maps
    unread = rng.standard_normal((8, 1, 17**2), np.float32)
    unread[..., 6**2 : 12**2] = 0
    found = fits(first, maps)
    assert fits(first, maps + synthesise(unread, 8)).mean == pytest.approx(found.mean, abs=0.01)
    again = bandpowers(simulator, range(6, 12), None, memo)
    assert np.array_equal(fits(again, maps).mean, found.mean)
    with pytest.raises(Withheld, match="no signal"):
        bandpowers(simulator, range(20, 24))


def test_error_bars_that_fail_on_its_own_skies_are_not_valid(experiment, rng):
    model = bandpowers(experiment(bounds=TWO, sigmas=(1,), **CUT)).likelihood.model
    model.powers = model.powers * rng.uniform(0.5, 1.5, (len(model.powers), 1, 1, 1))
    likelihood = BandLikelihood(model)
    assert not likelihood.valid
    assert "error bars" in likelihood.caveat


def test_it_stands_in_for_exact_unless_a_nuisance_stops_both(experiment, monkeypatch):
    monkeypatch.setattr("cmbforge.analysis.gaussian.cut_sky.MOST_MODES", 10)
    found = baselines(experiment(sigmas=(1,), **CUT))
    assert (list(found.estimators), list(found.withheld)) == (["bandpowers"], ["exact"])
    simulator = experiment(sigmas=(1, 1), **CUT)
    doubted = replace(simulator, instrument=simulator.instrument.doubting(gain=(0.5, 1.5)))
    assert "gains" in baselines(doubted).withheld["bandpowers"]
