import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from cmbforge.simulations.priors import Priors
from cmbforge.training.posteriors import build_head
from cmbforge.training.posteriors.coordinates import BOUND
from cmbforge.training.posteriors.mixture import COMPONENTS, MixtureHead


def flat(count):
    return Priors(dict.fromkeys("abcdef"[:count], (-BOUND, BOUND)))


def density_on_grid(head, outputs, points):
    step = 2 * BOUND / points
    axis = -BOUND + step * (torch.arange(points, dtype=torch.float64) + 0.5)
    grid = torch.cartesian_prod(*[axis] * len(head.priors)).reshape(-1, len(head.priors))
    mass = (-head.loss(outputs.expand(len(grid), -1), grid)).exp() * step ** len(head.priors)
    return grid, mass


@given(seed=st.integers(0, 1000), parameters=st.integers(1, 2))
def test_the_density_is_normalised_and_the_draws_follow_it(seed, parameters):
    head = MixtureHead(flat(parameters))
    outputs = torch.as_tensor(np.random.default_rng(seed).normal(0, 0.6, (1, head.outputs)))
    grid, mass = density_on_grid(head, outputs, 150)
    draws = torch.as_tensor(head.estimate(outputs, 4096)[0])

    assert mass.sum() == pytest.approx(1, abs=2e-3)
    assert draws.abs().max() <= BOUND
    np.testing.assert_allclose(draws.mean(0), mass @ grid, atol=0.02)
    np.testing.assert_allclose(draws.T @ draws / len(draws), (mass * grid.T) @ grid, atol=0.03)


@pytest.mark.parametrize(("mean", "sigma"), [(0.3, 0.01), (1.7, 0.2), (-3, 0.1), (12, 4)])
def test_one_component_is_scipys_truncated_normal(mean, sigma):
    outputs = torch.tensor(
        [[0, mean, np.log(sigma)] + [0, 0, 0] * (COMPONENTS - 1)], dtype=torch.float64
    )
    truth = stats.truncnorm((-BOUND - mean) / sigma, (BOUND - mean) / sigma, mean, sigma)
    head = MixtureHead(flat(1))
    draws = torch.as_tensor(head.estimate(outputs, 1024)[0])

    np.testing.assert_allclose(
        -head.loss(outputs.expand(9, -1), draws[:9]), truth.logpdf(draws[:9, 0])
    )
    assert stats.kstest(draws[:, 0], truth.cdf).statistic < 0.003


def test_a_component_out_of_use_cannot_inflate_sigma():
    outputs = torch.tensor([[0, 0.5, np.log(0.01)] + [-6, 1, 9] * (COMPONENTS - 1)])
    assert MixtureHead(flat(1)).estimate(outputs, 4096).std() == pytest.approx(0.01, rel=0.03)


def test_wild_outputs_give_finite_gradients_and_draws_inside_the_prior(rng):
    head = MixtureHead(flat(2))
    outputs = torch.tensor(rng.normal(0, 8, (500, head.outputs)), dtype=torch.float32)
    outputs.requires_grad_()
    head.loss(outputs, torch.zeros(500, 2)).sum().backward()

    assert outputs.grad.isfinite().all()
    assert (abs(head.estimate(outputs.detach(), 64)) <= BOUND).all()


@pytest.mark.parametrize(("loss", "expected"), [("mse", 4.625), ("mae", 1.75), ("huber", 1.3125)])
def test_point_losses(loss, expected):
    assert (
        build_head(loss, flat(2)).loss(torch.tensor([[0.5, -3.0]]), torch.zeros(1, 2)) == expected
    )
