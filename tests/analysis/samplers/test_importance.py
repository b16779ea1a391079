from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import softmax

from cmbforge.analysis.samplers.importance import ImportanceSampler
from cmbforge.analysis.unit_cube import UnitCube
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.priors.normal import Normal

SIGMA = np.array([0.03, 0.1, 0.5])
FLAT = Priors({"x": (0, 1), "y": (0, 1), "z": (0, 1)})


@dataclass
class Ridge:
    """Normal errors on x + bend (y − ½)², y and z."""

    bend: float
    priors: Priors
    best_fit = False

    def means(self, points):
        return points + self.bend * (points[..., 1:2] - 0.5) ** 2 * [1, 0, 0]

    def at(self, points):
        return lambda data: -np.sum(((data[:, None] - self.means(points)) / SIGMA) ** 2, -1) / 2

    def expansion(self, data, points):
        slopes = np.tile(np.eye(3), (len(points), 1, 1))
        slopes[:, 1, 0] = 2 * self.bend * (points[:, 1] - 0.5)
        slopes *= UnitCube(self.priors).width[:, None] / SIGMA
        return np.matvec(slopes, (data - self.means(points)) / SIGMA), slopes @ slopes.mT


@pytest.mark.parametrize("bend", [0, 4])
@pytest.mark.parametrize("priors", [FLAT, FLAT | Priors({"z": Normal(0.3, 0.1)})])
def test_it_agrees_with_a_sum_over_the_prior_on_curved_ridges_and_at_walls(bend, priors, rng):
    likelihood, data = Ridge(bend, priors), np.array([[0.5, 0.5, 0.5], [0.98, 0.3, -0.5]])
    found = ImportanceSampler(likelihood, priors)(data)

    points = priors.draw(500_000, rng=rng)
    weights = softmax(likelihood.at(points)(data), axis=1)
    mean = weights @ points
    sigma = np.sqrt(weights @ points**2 - mean**2)
    assert (found.mean - mean) / sigma == pytest.approx(0, abs=0.1)
    assert found.sigma == pytest.approx(sigma, rel=0.1)


def test_maps_that_it_fails_on_go_to_emcee_or_are_left_out(monkeypatch):
    monkeypatch.setattr("cmbforge.analysis.samplers.importance.FEWEST", np.inf)
    monkeypatch.setattr("cmbforge.analysis.samplers.importance.CHAINED_MAPS", 1)
    found = ImportanceSampler(Ridge(0, FLAT), FLAT)(np.full((2, 3), 0.5))
    assert found.sigma[0, :2] == pytest.approx(SIGMA[:2], rel=0.1)
    assert list(found.answered) == [0]
