"""Which limit the verdict takes, and what it puts beside it."""

import numpy as np
import pytest

from cmbforge.analysis.bounds.fisher import FisherBound
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.scoring.comparison import Evaluation
from cmbforge.analysis.scoring.examples import Example
from cmbforge.simulations.priors import Priors

PRIORS = Priors({"x": (0, 1000), "y": (0, 1000)})


def scored(rng, sigmas, count=4000, multipoles=None, **more):
    """Estimators whose errors are these multiples of one draw, where the bound's σ is 1."""
    truth, errors = PRIORS.draw(count, rng=rng), rng.standard_normal((count, 2))
    estimates = {name: Estimates(truth + sigma * errors) for name, sigma in sigmas.items()}
    bound = FisherBound({"x": 1, "y": 1}, "given", np.ones(2), multipoles=multipoles)
    return Evaluation(PRIORS, truth, estimates, bound, {}, {}, Example(np.ones((1, 12))), **more)


def test_each_parameter_has_its_ratio_and_a_valid_estimator_stands_beside_the_bound(rng):
    sigmas = {"network": np.array([1.1, 1.5]), "bandpowers": 1.25, "chi2": 2}
    found = scored(rng, sigmas, invalid={"chi2"})
    over = found.metrics()["over_limit"]
    assert [over[name]["ratio"] for name in "xy"] == pytest.approx([1.1, 1.5], rel=0.04)
    assert over["y"]["ratio_error"] == pytest.approx(1.5 * ((np.pi / 2 - 1) / 4000) ** 0.5, rel=0.1)
    assert found.verdict == (
        f"{over['y']['ratio']:.2f}× the error that the Fisher bound and the prior allow, "
        "1.20× that of bandpowers"
    )
    assert found.distance.far == ["y"]


def test_a_few_maps_cannot_show_that_a_network_is_far(rng):
    assert scored(rng, {"network": 1.25}, count=20).distance.far == []


def test_a_likelihood_that_reads_more_multipoles_is_no_yardstick(rng):
    sigmas = {"network": 1, "exact": 0.5}
    assert scored(rng, sigmas, optimal="exact").verdict == "2.00× the exact likelihood"
    factor, limit = scored(rng, sigmas, multipoles=range(30, 48), optimal="exact").verdict.split(
        "×"
    )
    assert float(factor) == pytest.approx(1, abs=0.04)
    assert limit == " the error that the Fisher bound from ℓ = 30 to 47 and the prior allow"
