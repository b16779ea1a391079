"""The errors that a Fisher matrix and a joint prior allow, against true posteriors."""

import numpy as np
import pytest

from cmbforge.analysis.bounds.joint_errors import mean_errors
from cmbforge.analysis.classical import classical_estimates, fisher_bound
from cmbforge.analysis.unit_cube import spread
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.priors.normal import Normal
from cmbforge.simulations.priors.uniform import Uniform


def allowed(priors, information):
    return mean_errors(priors, spread(priors, 512), np.tile(information, (512, 1, 1)))


@pytest.mark.parametrize("seed", range(3))
def test_under_normal_priors_the_precisions_add(seed):
    rng = np.random.default_rng(seed)
    widths = 10 ** rng.uniform(-9, 2, 6)
    root = rng.standard_normal((6, 4)) * 10 ** rng.uniform(-1, 1.5, 4) / widths[:, None]
    priors = Priors({f"p{n}": Normal(3 * width, width) for n, width in enumerate(widths)})
    variance = np.linalg.inv(root @ root.T + np.diag(widths**-2)).diagonal()
    assert allowed(priors, root @ root.T) == pytest.approx(np.sqrt(2 / np.pi * variance), rel=0.03)


@pytest.mark.parametrize("width", [0.1, 1])
def test_a_prior_cuts_a_degeneracy(width):
    """Given x + y, x is uniform on a stretch whose mean length is width (1 − width / 3)."""
    found = allowed(
        Priors({"x": (0, 1), "y": (0, width), "z": (0, 2)}), 1e6 * np.outer(*[[1, 1, 0]] * 2)
    )
    expected = width * (1 - width / 3) / 4
    assert found == pytest.approx([expected, expected, 0.5], rel=0.03)


@pytest.mark.parametrize("prior", [Uniform(0, 4), LogUniform(0.001, 10)], ids=str)
@pytest.mark.parametrize(("noise", "modes"), [(1, 130), (0.02, 20)])
def test_a_variance_whose_sigma_grows_with_it(prior, noise, modes):
    truth = prior.quantile((np.arange(500) + 0.5) / 500)
    ratio = np.geomspace(noise / 10, 50, 600)[:, None] / (truth + noise)
    joint = (ratio * np.exp(1 - ratio)) ** (modes / 2) + 1e-200
    mean = joint @ truth / joint.sum(axis=1)
    expected = np.sum(joint * np.abs(mean[:, None] - truth)) / joint.sum()
    priors = Priors({"power": prior})
    points = spread(priors, 512)
    found = mean_errors(priors, points, modes / 2 / (points[..., None] + noise) ** 2)
    assert found == pytest.approx([expected], rel=0.05)


def test_the_exact_posterior_of_two_parameters_is_at_the_limit(experiment):
    simulator = experiment("QU", bounds={"amplitude": (0.7, 1.3), "b": (0.1, 2)}, sigmas=(1.2,))
    samples = simulator.simulate(1, "test", range(4000))
    errors = classical_estimates(simulator, samples.maps)["exact"].mean - samples.parameters
    least = fisher_bound(simulator).least_errors(simulator.priors)
    assert np.abs(errors).mean(axis=0) == pytest.approx(least, rel=0.04)
