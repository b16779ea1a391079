import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.samples import ChunksInMemory, Samples
from cmbforge.training.estimator import Design, NeuralEstimator
from cmbforge.training.loop import fit
from cmbforge.training.networks.harmonic.perceptron import Perceptron
from cmbforge.training.recipe import Recipe

NOISE = np.array([0.4, 0.04, 0.06, 0.3, 0.03, 0.15])


def bend(parameters):
    """Each term needs only parameters that are bent sooner, so the map keeps volumes."""
    a, b, c, d, _, f = np.moveaxis(parameters, -1, 0)
    return np.stack([0 * a, a**2, a * b, 0.7 * f**2, np.sin(2 * d) * c, 0 * a], -1)


def curved(count, seed):
    rng = np.random.default_rng(seed)
    truth = rng.uniform(-1, 1, (count, 6))
    data = rng.normal(truth - bend(truth), NOISE)
    return Samples(data[:, None].astype(np.float32), truth, np.arange(count))


def true_log_density(samples):
    """The likelihood, over the share of it that lies inside the prior."""
    data, truth = samples.maps[:, 0], samples.parameters
    drawn = straight = data[:, None] + NOISE * np.random.default_rng(9).standard_normal((2000, 6))
    for _ in range(3):
        drawn = straight + bend(drawn)
    inside = (abs(drawn) < 1).all(-1).mean(1)
    return stats.norm.logpdf(data, truth - bend(truth), NOISE).sum(1) - np.log(inside.clip(1e-4))


def trained_on(train, val, density, epochs):
    torch.manual_seed(0)
    count = train.parameters.shape[1]
    priors = dict.fromkeys("abcdef"[:count], (-1, 1))
    estimator = NeuralEstimator(Design("nnhealpix", 2, "T", 1, priors, density=density))
    perceptron = Perceptron(count, estimator.head.outputs, width=64, depth=2)
    nn.init.ones_(perceptron.volume)
    estimator.network = nn.Sequential(nn.Flatten(), perceptron)
    fit(estimator, ChunksInMemory([train]), ChunksInMemory([val]), Recipe(epochs=epochs))
    return estimator


def scores(density, count, epochs, skies):
    """The KL divergence from the truth, and the joint coverage at 68% and 95%."""
    estimator = trained_on(curved(count, 0), curved(1000, 1), density, epochs)
    test = curved(skies, 2)
    outputs = estimator.outputs(test.maps)
    points = np.concatenate([test.parameters[:, None], estimator.draws(outputs, 128)], axis=1)
    values = np.concatenate(list(map(estimator.log_density, outputs.split(1), points, strict=True)))
    denser = (values[:, 1:] > values[:, :1]).mean(1)
    divergence = np.mean(true_log_density(test) - values[:, 0])
    return divergence, np.mean(denser < 0.68), np.mean(denser < 0.95)


@pytest.mark.slow
def test_the_flow_follows_a_curved_degeneracy_of_six_parameters():
    divergence, *coverage = scores("auto", 60_000, epochs=3, skies=400)

    assert divergence < 0.9  # the mixture's is about 2
    assert coverage == pytest.approx([0.68, 0.95], abs=0.08)


@pytest.mark.slow
def test_a_narrow_posterior_has_no_faint_tail_that_inflates_sigma():
    rng, sigma = np.random.default_rng(0), [0.005, 0.02, 0.1]
    truth = rng.uniform(-1, 1, (62_000, 3))
    samples = Samples(
        rng.normal(truth, sigma)[:, None].astype(np.float32), truth, np.arange(62_000)
    )
    estimator = trained_on(samples[2000:], samples[:2000], "flow", epochs=3)
    found = estimator.estimate(samples.maps[:200] / 2).std(1).mean(0)  # away from the bounds

    np.testing.assert_allclose(found, sigma, rtol=0.15)


def test_an_untrained_flow_is_the_networks_gaussian():
    priors = dict.fromkeys("ab", (-(3**0.5), 3**0.5))
    estimator = NeuralEstimator(Design("nnhealpix", 2, "T", 1, priors, density="flow"))
    outputs = torch.ones(1, estimator.head.outputs, dtype=torch.float64)
    outputs[0, :5] = torch.tensor([0.5, -0.25, -5, -6, 2])  # means, ln σ, and the slope
    root = np.array([[1, 0], [2, 1]]) * np.exp([-5, -6])
    truth = stats.multivariate_normal([0.5, -0.25], root @ root.T)
    draws = estimator.draws(outputs, 1024)[0]

    np.testing.assert_allclose(estimator.log_density(outputs, draws)[0], truth.logpdf(draws))
    np.testing.assert_allclose(np.cov(draws.T), truth.cov, rtol=0.03)


@pytest.mark.parametrize("network", ["harmonic", "nnhealpix"])
def test_the_flows_weights_are_learned_and_resumed(network, rng):
    maps = rng.standard_normal((40, 1, 48), dtype=np.float32)
    data = ChunksInMemory([Samples(maps, rng.random((40, 3)), np.arange(40))])

    def trained(**hooks):
        torch.manual_seed(0)
        estimator = NeuralEstimator(Design(network, 2, "T", 1, dict.fromkeys("abc", (0, 1))))
        estimator.adapt(Survey(np.ones(48, bool)), maps)
        first = nn.utils.parameters_to_vector(estimator.head.parameters())
        fit(estimator, data, data, Recipe(epochs=2, batch_size=16, checkpoint_seconds=0), **hooks)
        return nn.utils.parameters_to_vector(estimator.head.parameters()) - first

    checkpoints = []
    change = trained(on_checkpoint=checkpoints.append)

    assert (change != 0).float().mean() > 0.9
    assert torch.equal(trained(checkpoint=checkpoints[3]), change)


if __name__ == "__main__":  # the manual's table
    for name in ("mixture", "flow"):
        print(name, *scores(name, 60_000, epochs=3, skies=1000))
