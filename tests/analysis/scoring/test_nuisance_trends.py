import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr, ndtri

from cmbforge.analysis.figures.nuisances import nuisance_figure
from cmbforge.analysis.side_by_side import evaluate
from cmbforge.simulations.samples import ChunksInMemory, Samples

UNIT_NORMAL = ndtri((np.arange(100) + 0.5) / 100)[:, None]
COUNT = 2000


@pytest.fixture
def scored(experiment, rng):
    """Of 15 channels with 3 nuisances each, whose errors are a function of those and of noise."""
    simulator = experiment(sigmas=(1,) * 15, nside=1, lmax=2)
    factors = dict.fromkeys(["gain", "noise_level", "beam_width"], (0.5, 1.5))
    simulator = replace(simulator, instrument=simulator.instrument.doubting(**factors))

    def score(errors, *, stored=True, spread=0.01 * UNIT_NORMAL):
        truth, drawn = (p.draw(COUNT, rng=rng) for p in (simulator.priors, simulator.nuisances))
        own = errors(simulator.nuisances.named(drawn), rng.standard_normal(COUNT))
        maps = np.broadcast_to((truth + 0.01 * own[:, None])[:, None], (COUNT, 15, 12))
        samples = Samples(maps, truth, np.arange(COUNT), None, drawn if stored else None)
        test = ChunksInMemory([samples[:700], samples[700:]])

        def network(maps):
            return maps[:, 0, :1] if spread is None else maps[:, :1, :1] + spread

        return evaluate(test, simulator.priors, network, simulator, classical=False)

    return score


def test_a_bias_that_follows_one_gain_is_measured_noted_and_shown_first(scored):
    found = scored(lambda drawn, noise: 2 * (drawn["gain_7"] - 1) + 0.8 * noise)
    metrics = json.loads(json.dumps(found.metrics(), allow_nan=False))
    each = metrics["against_nuisance"]["network"]["amplitude"]
    own, centres = each["gain_7"], np.linspace(0.6, 1.4, 5)
    assert len(each) == 45
    assert own["nuisance"] == pytest.approx(centres, abs=0.03)
    assert own["bias"] == pytest.approx(0.02 * (centres - 1), abs=0.0015)
    assert own["bias_in_sigma"] == pytest.approx(2 * (centres - 1), abs=0.15)
    assert own["bias_error"] == pytest.approx([0.008 / 400**0.5] * 5, rel=0.15)
    assert own["bias_trend"] == pytest.approx(0.02 / 12**0.5, abs=4 * own["bias_trend_error"])
    (note,) = (note for note in metrics["notes"] if "standard deviation of" in note)
    assert "gain_7 moves the network's bias by +0.00" in note
    axes = nuisance_figure(found).axes
    assert (len(axes), axes[0].get_xlabel()) == (6, r"$\mathrm{gain}_{7}$")


def test_a_coverage_that_follows_the_noise_level(scored):
    metrics = scored(lambda drawn, noise: drawn["noise_level_2"] * noise).metrics()
    own = metrics["against_nuisance"]["network"]["amplitude"]["noise_level_2"]
    assert own["coverage_68"] == pytest.approx(
        2 * ndtr(1 / np.array(own["nuisance"])) - 1, abs=0.08
    )
    assert any("noise_level_2 moves the network's 68% coverage by -" in n for n in metrics["notes"])


def test_no_trend_is_noted_where_there_is_none_and_points_have_only_a_bias(scored):
    found = scored(lambda drawn, noise: noise, spread=None)
    metrics = found.metrics()
    assert not any("nuisance" in note for note in metrics["notes"])
    assert metrics["against_nuisance"]["network"]["amplitude"]["gain_0"]["coverage_68"][0] is None
    assert metrics["joint_coverage"] == {}
    assert len(nuisance_figure(found).axes) == 3


def test_a_store_that_kept_no_nuisances_has_no_trends(scored):
    found = scored(lambda drawn, noise: noise, stored=False)
    assert found.metrics()["against_nuisance"] == {}
    assert nuisance_figure(found) is None
