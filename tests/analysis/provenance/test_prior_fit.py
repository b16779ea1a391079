import re

import numpy as np
import pytest
from scipy.stats import qmc

from cmbforge.analysis.provenance.prior_fit import misfit
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.priors.normal import Normal

ONE = Priors({"a": (0.5, 1.5)})
TWO = Priors({"a": (0.5, 1.5), "b": (0.5, 1.5)})


def judge(values, skies=None):
    values = np.reshape(values, (len(values), -1))
    skies = np.arange(len(values)) if skies is None else skies
    return misfit(values, ONE if values.shape[1] == 1 else TWO, skies)


@pytest.mark.parametrize("count", [4, 12, 60, 1000])
@pytest.mark.parametrize("decimals", [1, 2, 9])
def test_honest_draws_pass(rng, count, decimals):
    for _ in range(100):
        assert judge(rng.uniform(0.5, 1.5, (count, 2)).round(decimals)) is None


def test_designs_pass(rng):
    axis = np.linspace(0.5, 1.5, 11)
    assert judge(np.repeat(axis, 500)) is None
    assert judge(np.repeat(np.linspace(0.5, 1.5, 30).round(4), 500)) is None
    assert judge(np.reshape(np.meshgrid(axis, axis), (2, -1)).T.repeat(20, 0)) is None
    assert judge(0.5 + qmc.LatinHypercube(2, seed=1).random(500)) is None
    assert judge(rng.uniform(0.502, 1.498, 100_000)) is None


@pytest.mark.parametrize("decimals", [2, 9])
def test_skies_count_and_not_maps(rng, decimals):
    skies = np.arange(60).repeat(60)
    for _ in range(30):
        values = rng.uniform(0.5, 1.5, 60).round(decimals)[skies]
        assert judge(values, skies) is None
        assert misfit(values[:, None], ONE) is None


def test_many_skies_at_each_of_some_draws_pass(rng):
    for _ in range(100):
        assert judge(rng.uniform(0.5, 1.5, 20).repeat(rng.integers(8, 13, 20))) is None


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda rng: rng.uniform(0.98, 1.02, 8), r"a part .* \[0\.98\d*, 1\.01\d*\]"),
        (lambda rng: rng.uniform(0.5, 1, 40), "a part"),
        (lambda rng: rng.uniform(0.5, 1.4, 400), "a part"),
        (lambda rng: np.linspace(0.5, 0.9, 12).repeat(30), "a part"),
        (lambda rng: rng.normal(1, 0.15, 200).clip(0.5, 1.5), "not spread evenly"),
        (lambda rng: rng.normal(1, 0.01, 2000), "not spread evenly"),
        (lambda rng: 0.5 * 3 ** rng.random(500), "not spread evenly"),
        (lambda rng: rng.uniform(0, 0.4, 100) + rng.choice([0.5, 1.1], 100), "not spread evenly"),
        (lambda rng: np.linspace(0.5, 1.5, 5).repeat(20), "only 5 value"),
        (lambda rng: np.r_[np.ones(100), rng.uniform(0.5, 1.5, 100)], "not spread evenly"),
        (lambda rng: np.ones(20), "only 1 value"),
        (lambda rng: rng.uniform(0.5, 1.5, (30, 1)).repeat(2, 1), "a and b depend"),
        (lambda rng: 0.5 + np.cumsum(rng.random((300, 2)) * [1, 0.3], 1) % 1, "a and b depend"),
    ],
)
def test_values_that_cannot_stand_for_the_prior_are_named(rng, draw, message):
    assert re.search(message, judge(draw(rng)))


@pytest.mark.parametrize("count", [12, 1000])
@pytest.mark.parametrize("decimals", [2, 9])
def test_draws_from_other_priors_pass(rng, count, decimals):
    priors = Priors({"a": Normal(1, 0.1), "b": LogUniform(0.1, 10)})
    for _ in range(20):
        values = np.c_[rng.normal(1, 0.1, count), 10 ** rng.uniform(-1, 1, count)]
        assert misfit(values.round(decimals), priors, np.arange(count)) is None


def test_a_grid_stands_for_the_prior_in_whose_quantiles_it_is_even():
    priors, skies = Priors({"a": LogUniform(0.1, 10)}), np.arange(2000)
    assert misfit(np.geomspace(0.1, 10, 20).repeat(100)[:, None], priors, skies) is None
    assert misfit(np.linspace(0.1, 10, 20).repeat(100)[:, None], priors, skies)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda rng: rng.uniform(0.6, 1.4, 500), r"\(Normal, 1 ± 0.1.* and not 0.933, 1, 1.07"),
        (lambda rng: rng.normal(1.03, 0.1, 2000), "not spread evenly over the quantiles"),
        (lambda rng: rng.normal(1, 0.07, 2000), "not spread evenly over the quantiles"),
        (lambda rng: 1 + np.abs(rng.normal(0, 0.1, 500)), r"only a part .* \[1\.0"),
    ],
)
def test_values_that_cannot_stand_for_a_normal_prior_are_named(rng, draw, message):
    assert re.search(message, misfit(draw(rng)[:, None], Priors({"a": Normal(1, 0.1)})))
