import numpy as np
import pytest
from getdist import MCSamples
from scipy import stats

from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.scoring.edges import Edges
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.priors.log_uniform import LogUniform

SHARES = stats.qmc.Sobol(1, rng=0).random(1024)[:, 0]
TAGS = {"two": [False, False], ">": [True, False], "<": [False, True], "none": [True, True]}


def cut_normal(peak, sigma):
    return stats.truncnorm(-peak / sigma, (1 - peak) / sigma, peak, sigma).ppf(SHARES)


def edges_of(draws, prior=(0, 1)):
    return Edges.of(Estimates.of(draws[None, :, None]), Priors({"r": prior}))


@pytest.mark.parametrize(
    "draws",
    [
        *(cut_normal(0.05 * sigmas, 0.05) for sigmas in (-3, 0, 1, 1.5, 1.9, 3, 19, 21)),
        *(cut_normal(0.2, sigma) for sigma in (0.1, 0.2, 0.35, 0.5, 5)),
        *(stats.beta(power, 12).ppf(SHARES) for power in (1, 1.3, 3)),
    ],
)
def test_a_limit_has_the_tails_that_getdist_gives_it(draws):
    chain = MCSamples(samples=draws, names=["r"], ranges={"r": (0, 1)}, sampler="uncorrelated")
    tag = chain.getMargeStats().parWithName("r").limits[1].limitTag()
    assert edges_of(draws).reached[0, 0].tolist() == TAGS[tag]


def test_a_tail_makes_a_limit_only_at_a_physical_bound():
    near, against = cut_normal(0.07, 0.05), cut_normal(0, 0.05)
    assert edges_of(near).limited[0, 0].tolist() == [True, False]
    assert not edges_of(1 + near, (1, 2)).limited.any()
    assert edges_of(1 + against, (1, 2)).limited[0, 0].tolist() == [True, False]
    assert edges_of(1 - against).limited[0, 0].tolist() == [False, True]


@pytest.mark.parametrize(("peak", "piled"), [(0, True), (0.5, False)])
def test_a_log_uniform_parameter_is_judged_by_its_logarithm(peak, piled):
    edges = edges_of(10 ** (4 * cut_normal(peak, 0.12) - 4), LogUniform(1e-4, 1))
    assert edges.piled[0, 0].tolist() == edges.limited[0, 0].tolist() == [piled, False]
    assert not edges.physical.any()


@pytest.mark.parametrize(
    "draws", [np.zeros(64), np.full(64, np.nan), stats.norm(0, 0.05).ppf(SHARES)]
)
def test_no_limit_comes_of_draws_with_no_width_no_value_or_no_bounds(draws):
    assert not edges_of(draws).limited.any()
