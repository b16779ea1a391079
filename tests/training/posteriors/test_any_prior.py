"""Both densities under each kind of prior, against sums on a grid and closed forms."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from torch import nn

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Prior, Priors
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.priors.normal import Normal
from cmbforge.simulations.samples import ChunksInMemory, Samples
from cmbforge.training.estimator import Design, NeuralEstimator
from cmbforge.training.loop import fit
from cmbforge.training.recipe import Recipe


class Skewed(Prior):
    distribution = stats.beta(2, 4, 0.7, 0.9)


class Gapped(Prior):
    distribution = stats.rv_histogram(([1, 0, 3], [0, 1, 2, 3]), density=True)()


PRIORS = {
    "uniform": (0.03, 0.08),
    "normal": Normal(1.05, 0.1),
    "bounded": Normal(0, 1, (0.5, 3)),
    "logarithmic": LogUniform(1e-3, 10),
    "own": Skewed(),
}
both = pytest.mark.parametrize("density", ["mixture", "flow"])


def estimator_of(density, *priors, loss="posterior"):
    named = {f"p{n}": prior for n, prior in enumerate(priors)}
    return NeuralEstimator(Design("nnhealpix", 2, "T", 1, named, loss, density=density))


def at_random(estimator, seed, spread=0.5):
    """Bend the head, and return outputs for it."""
    torch.manual_seed(seed)
    for weight in estimator.head.parameters():
        nn.init.normal_(weight, std=0.1)
    return spread * torch.randn(1, estimator.head.outputs)


def cells_of(prior, count):
    edges = (np.geomspace if prior.logarithmic else np.linspace)(*prior.bounds, count + 1)
    return (edges[1:] + edges[:-1]) / 2, np.diff(edges)


@both
@settings(max_examples=8, deadline=None)
@given(
    seed=st.integers(0, 1000), kinds=st.lists(st.sampled_from([*PRIORS]), min_size=1, max_size=2)
)
def test_the_density_is_normalised_in_its_own_units_and_the_draws_follow_it(density, seed, kinds):
    estimator = estimator_of(density, *(PRIORS[kind] for kind in kinds))
    estimator.widening.fill_(0.2)
    outputs = at_random(estimator, seed)
    centres, widths = zip(*(cells_of(p, 100) for p in estimator.priors.values()), strict=True)
    grid = np.stack(np.meshgrid(*centres), -1).reshape(-1, len(kinds))
    mass = (
        np.exp(estimator.log_density(outputs, grid)[0]) * np.prod(np.meshgrid(*widths), 0).ravel()
    )
    draws = estimator.draws(outputs, 2048)[0]

    assert mass.sum() == pytest.approx(1, abs=5e-3)
    drawn, summed = estimator.standardise(draws), estimator.standardise(grid)
    np.testing.assert_allclose(drawn.mean(0), mass @ summed, atol=0.02)
    np.testing.assert_allclose(drawn.T @ drawn / len(drawn), (mass * summed.T) @ summed, atol=0.03)


@both
@pytest.mark.parametrize("prior", [PRIORS["normal"], PRIORS["bounded"], Skewed()], ids=str)
def test_dividing_by_the_prior_leaves_the_gaussian_factor_out_to_the_bounds(density, prior):
    estimator = estimator_of(density, prior)
    outputs = torch.zeros(1, estimator.head.outputs)  # a Gaussian of σ = 1 in the middle
    estimator.widening.fill_(np.log(0.25))
    low, high = prior.bounds
    values = np.linspace(low, high, 201)[1:-1]
    ratio = estimator.log_density(outputs, values[:, None])[0] - prior.log_density(values)
    gaussian = stats.norm.logpdf(values, (low + high) / 2, 0.25 * (high - low) / 12**0.5)

    assert np.ptp(ratio - gaussian) < 1e-5


@both
def test_a_gap_in_the_prior_has_no_density_and_no_draws(density):
    estimator = estimator_of(density, Gapped())
    outputs = at_random(estimator, 0)

    assert estimator.log_density(outputs, [[1.5]]) == -np.inf
    assert np.all(abs(estimator.draws(outputs, 1024) - 1.5) >= 0.5 - 1e-9)


@both
def test_there_is_no_density_outside_the_bounds_and_some_on_them(density):
    estimator = estimator_of(density, LogUniform(1e-3, 10), (0, 1))
    outputs = at_random(estimator, 1).expand(3, -1)
    points = [[1e-3, 0], [10, 1], [-1, 0.5], [0, 0.5], [1, 1.001], [np.inf, 0]]
    values = estimator.log_density(outputs, points)

    assert np.isfinite(values[:, :2]).all()
    assert (values[:, 2:] == -np.inf).all()
    assert (estimator.log_density(outputs, points[2:]) == -np.inf).all()


@both
def test_one_seed_gives_one_answer_and_two_give_independent_draws(density):
    estimator = estimator_of(density, PRIORS["normal"])
    outputs = at_random(estimator, 2)
    pairs = np.array([estimator.draws(outputs, 1, seed).item() for seed in range(200)]).reshape(
        2, -1
    )

    np.testing.assert_array_equal(estimator.draws(outputs, 9, 5), estimator.draws(outputs, 9, 5))
    assert abs(np.corrcoef(pairs)[0, 1]) < 0.3
    assert stats.ks_2samp(pairs.ravel(), estimator.draws(outputs, 4096).ravel()).pvalue > 0.01


@both
def test_wild_outputs_give_finite_gradients_and_draws_inside_the_bounds(density):
    estimator = estimator_of(density, *PRIORS.values())
    at_random(estimator, 3)
    outputs = (8 * torch.randn(200, estimator.head.outputs)).requires_grad_()
    estimator.head.loss(outputs, torch.zeros(200, len(PRIORS))).sum().backward()
    draws = estimator.draws(outputs.detach(), 16)

    assert outputs.grad.isfinite().all()
    assert np.all((estimator.priors.low <= draws) & (draws <= estimator.priors.high))


def test_mistakes_are_explained():
    outputs = torch.zeros(1, 9)
    with pytest.raises(InputError, match="no posterior density"):
        estimator_of("auto", (0, 1), loss="mse").draws(outputs, 1)
    with pytest.raises(InputError, match="at least one"):
        estimator_of("auto", (0, 1)).draws(outputs, 0)
    with pytest.raises(InputError, match=r"give \(point, 1\)"):
        estimator_of("auto", (0, 1)).log_density(outputs, [0.1, 0.2])
    with pytest.raises(InputError, match="did you mean 'flow'"):
        estimator_of("flows", (0, 1))


@pytest.mark.slow
def test_a_likelihood_learned_under_a_normal_prior_holds_under_a_flat_one():
    """The data are the amplitude with an error of 0.05, so 0.91 means 0.91 ± 0.05."""
    priors, rng = Priors({"amplitude": PRIORS["normal"]}), np.random.default_rng(0)

    def as_maps(measured):
        return ((measured - 1.05) / 0.1).astype(np.float32).reshape(-1, 1, 1)

    def simulated(count):
        truth = priors.draw(count, rng=rng)
        maps = as_maps(rng.normal(truth, 0.05))
        return ChunksInMemory([Samples(maps, truth, np.arange(count))])

    torch.manual_seed(0)
    estimator = estimator_of("mixture", *priors.values())
    estimator.network = nn.Sequential(nn.Flatten(), nn.Linear(1, estimator.head.outputs))
    recipe = Recipe(epochs=6, batch_size=256, learning_rate=0.1)
    fit(estimator, simulated(20_000), simulated(2000), recipe)
    outputs = estimator.outputs(as_maps(np.array(0.91)))
    values, _ = cells_of(priors["amplitude"], 400)
    posterior = np.exp(estimator.log_density(outputs, values[:, None])[0])
    likelihood = posterior / stats.norm.pdf(values, 1.05, 0.1)

    for weights, mean, sigma in [(posterior, 0.938, 0.0447), (likelihood, 0.91, 0.05)]:
        assert np.average(values, weights=weights) == pytest.approx(mean, abs=0.003)
        assert np.cov(values, aweights=weights, ddof=0) ** 0.5 == pytest.approx(sigma, rel=0.04)
