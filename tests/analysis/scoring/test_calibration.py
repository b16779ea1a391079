import numpy as np
import pytest
from scipy.special import ndtri

from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.scoring.calibration import miscalibration
from cmbforge.analysis.scoring.scores import Scorecard
from cmbforge.simulations.priors import Priors

UNIT_NORMAL = ndtri((np.arange(200) + 0.5) / 200)


def trial(errors, sigma=1.0):
    draws = errors[:, None, None] + sigma * UNIT_NORMAL[:, None]
    return Scorecard(Estimates.of(draws), np.zeros((len(errors), 1)), Priors({"x": (-9, 9)}))


@pytest.mark.parametrize("count", [2, 30, 300, 3000])
def test_true_intervals_pass_on_any_number_of_maps_in_any_groups(rng, count):
    for groups in (1, 4, count):
        ids = {"skies": np.arange(count) % groups}
        faults = [miscalibration(trial(rng.standard_normal(count)), ids) for _ in range(40)]
        assert sum(map(bool, faults)) <= (groups < count)


def test_narrow_or_shifted_intervals_fail_and_wide_ones_do_not(rng):
    errors = rng.standard_normal(2000)
    assert "for x hold the truth for only 5" in miscalibration(trial(errors, 0.75), {})
    assert miscalibration(trial(errors + 0.7), {})
    assert miscalibration(trial(errors, 1.5), {}) is None


def test_a_few_lucky_noise_maps_prove_nothing(rng):
    ids = np.arange(2000) % 4
    errors = np.array([0.1, -0.3, 0.5, 1.4])[ids] + 0.3 * rng.standard_normal(2000)
    assert miscalibration(trial(errors), {}) is None
    assert "only 4 unseen noise maps" in miscalibration(trial(errors), {"noise maps": ids})


def test_points_have_no_intervals_to_fail():
    points = Scorecard(Estimates(np.ones((99, 1))), np.zeros((99, 1)), Priors({"x": (-9, 9)}))
    assert miscalibration(points, {}) is None


def test_pooled_estimates_are_those_of_the_mixed_draws():
    draws = [(centre + UNIT_NORMAL)[None, :, None] for centre in (-0.3, 0.4)]
    pooled = Estimates.pool([Estimates.of(own) for own in draws])
    mixed = Estimates.of(np.concatenate(draws, axis=1))
    for name, values in mixed.summaries.items():
        np.testing.assert_allclose(getattr(pooled, name), values, atol=0.02)
