"""The samplers under priors that are not uniform, against quadrature."""

import numpy as np
import pytest
from scipy import stats

from cmbforge.analysis.marginals import LEVELS
from cmbforge.analysis.samplers.grid import GridSampler
from cmbforge.analysis.samplers.mcmc import EmceeSampler
from cmbforge.simulations.priors import Prior, Priors
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.priors.normal import Normal


class Triangle(Prior):
    distribution = stats.triang(0.3, 0, 2)


class Measured:
    """Each parameter is seen with a Gaussian error of 0.1."""

    best_fit = False

    def at(self, points):
        return lambda seen: -np.sum((points - seen[:, None]) ** 2, axis=-1) / 0.02


PRIORS = {
    "narrow": Normal(0.4, 0.02),
    "bounded": Normal(0.1, 0.3, (0, 1)),
    "decades": LogUniform(1e-4, 10),
    "own": Triangle(),
}


def posterior(prior, seen):
    values = prior.quantile((np.arange(100_000) + 0.5) / 100_000)
    mass = stats.norm.pdf(seen, values, 0.1)
    mass /= mass.sum()
    mean = mass @ values
    return mean, np.sqrt(mass @ (values - mean) ** 2), lambda x: np.interp(x, values, mass.cumsum())


@pytest.mark.parametrize("name", PRIORS)
@pytest.mark.parametrize("others", [{}, {"other": Normal(0.3, 0.1)}])
def test_grid_gives_the_posterior(name, others):
    priors = Priors({**others, name: PRIORS[name]})
    seen = np.array([[0.1], [0.35], [0.6]]).repeat(len(priors), axis=1)
    found = GridSampler(Measured(), priors)(seen)
    for row, column in np.ndindex(seen.shape):
        mean, sigma, below = posterior(priors[priors.names[column]], seen[row, column])
        assert found.mean[row, column] == pytest.approx(mean, abs=0.02 * sigma)
        assert found.sigma[row, column] == pytest.approx(sigma, rel=0.02)
        assert below(found.quantiles[row, column]) == pytest.approx(LEVELS, abs=0.015)
        assert found.samples[row, :, column].mean() == pytest.approx(mean, abs=0.1 * sigma)


def test_emcee_gives_the_posterior():
    priors = Priors({name: PRIORS[name] for name in ("narrow", "decades", "own")})
    found = EmceeSampler(Measured(), priors)(np.full((1, 3), 0.6))
    mean, sigma = np.transpose([posterior(prior, 0.6)[:2] for prior in priors.values()])
    assert np.abs((found.mean[0] - mean) / sigma).max() < 0.2
    assert found.sigma[0] == pytest.approx(sigma, rel=0.15)


def test_a_best_fit_is_drawn_to_the_peak_of_the_prior():
    likelihood = Measured()
    likelihood.best_fit = True
    found = GridSampler(likelihood, Priors({"x": Normal(0.4, 0.1)}))(np.array([[0.6]]))
    assert found.mean[0, 0] == pytest.approx(0.5, abs=1e-3)
