import numpy as np
import pytest
from scipy.linalg import solve_triangular
from scipy.stats import ncx2

from cmbforge.analysis.joint_coverage import joint_coverage, joint_ranks
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.scoring.calibration import miscalibration
from cmbforge.analysis.scoring.scores import Scorecard
from cmbforge.simulations.priors import Priors

UNITS = np.array([1e-3, 50.0])
PRIORS = Priors({"x": (-1, 1), "y": (-5e4, 5e4)})


def toy(rng, count, *, true=0.0, stated=0.0, width=1.0):
    """Posteriors far narrower than the prior, with these correlations."""
    centres = PRIORS.draw(count, rng=rng)
    errors = rng.multivariate_normal([0, 0], [[1, true], [true, 1]], count)
    spread = rng.multivariate_normal([0, 0], [[1, stated], [stated, 1]], (count, 256))
    return centres[:, None] + width * UNITS * spread, centres + UNITS * errors


def scored(draws, truth):
    card = Scorecard(Estimates.of(draws).against(truth), truth, PRIORS)
    return card, joint_coverage(card.estimates.joint)


def test_the_curve_is_that_of_the_tarp_package(rng):
    get_tarp_coverage = pytest.importorskip("tarp").get_tarp_coverage
    draws, truth = toy(rng, 300, true=0.2, stated=0.8)
    offsets = rng.standard_normal(truth.shape)
    white = np.empty((300, 257, 2))
    for row, own in enumerate(draws):
        factor = np.linalg.cholesky(np.cov(own.T, bias=True))
        points = np.vstack([truth[row], own]) - own.mean(axis=0)
        white[row] = solve_triangular(factor, points.T, lower=True).T
    offsets[0] = white[0, 0]  # a rank of 0, as the package starts its levels at the lowest
    samples = white[:, 1:].swapaxes(0, 1)
    covered, levels = get_tarp_coverage(
        samples, white[:, 0], offsets, num_alpha_bins=100, norm=False
    )
    found = joint_coverage(joint_ranks(draws, truth, offsets))
    np.testing.assert_allclose(found["probability"], levels, atol=1e-12)
    np.testing.assert_allclose(found["coverage"], covered, atol=1e-9)


@pytest.mark.parametrize("count", [2, 30, 300])
def test_true_posteriors_pass(rng, count):
    trials = [scored(*toy(rng, count, true=0.95, stated=0.95)) for _ in range(20)]
    assert not any(miscalibration(card, {}) for card, _ in trials)
    assert sum(own["largest_deviation"] > own["chance_deviation"] for _, own in trials) <= 1


@pytest.mark.parametrize(("true", "stated"), [(0, 0.7), (0.5, -0.5), (0.9, 0.98)])
def test_right_marginals_with_a_wrong_correlation_fail_the_run(rng, true, stated):
    card, _ = scored(*toy(rng, 2000, true=true, stated=stated))
    assert [card.coverage(0.68, n)[0] for n in (0, 1)] == pytest.approx([0.68, 0.68], abs=0.04)
    assert "for x and y jointly" in miscalibration(card, {})


@pytest.mark.parametrize("case", [{"true": 0.95}, {"width": 1.5}])
def test_too_cautious_posteriors_are_shown_and_do_not_fail_the_run(rng, case):
    card, found = scored(*toy(rng, 3000, **case))
    assert found["largest_deviation"] > found["chance_deviation"]
    assert miscalibration(card, {}) is None


@pytest.mark.parametrize("width", [0.7, 1.0, 1.5])
def test_coverage_at_another_width_is_that_of_the_noncentral_chi_square(rng, width):
    _, found = scored(*toy(rng, 3000, width=width))
    away = -2 * np.log((np.arange(200) + 0.5) / 200)  # the reference points' squared distances
    for level in (68, 95):
        expected = ncx2.cdf(width**2 * ncx2.ppf(level / 100, 2, away), 2, width**2 * away).mean()
        assert found[f"coverage_{level}"] == pytest.approx(expected, abs=0.025)


def test_degenerate_and_missing_draws_do_not_stop_it(rng):
    draws, truth = toy(rng, 4)
    draws[0], draws[1], draws[2, :, 1] = np.nan, 0, draws[2, :, 0]
    assert joint_ranks(draws, truth, np.ones((4, 2)))[1:3].tolist() == [1, 1]
