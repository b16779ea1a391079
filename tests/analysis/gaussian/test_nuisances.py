"""Foregrounds and gains, against the normal density of the cells written out in full."""

from dataclasses import replace

import numpy as np
import pytest

from cmbforge.analysis.classical import baselines, classical_estimates, fisher_bound
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.sphere.masks import galactic_mask
from cmbforge.simulations.sphere.transform import synthesise

TWO = {"amplitude": (0.5, 1.5), "tilt": (0.0, 2.0)}
SKIES = {
    "whole": {"fields": "T", "sigmas": (0.5,), "remove_dipole": True},
    "whole, two channels": {"fields": "TQU", "sigmas": (0.3, 0.2)},
    "cut": {"fields": "T", "sigmas": (0.5,), "mask": galactic_mask(4, 25), "remove_dipole": True},
    "cut, two channels": {"fields": "QU", "sigmas": (0.5, 0.3), "mask": galactic_mask(4, 25)},
}


def changed(simulator, **instrument):
    return replace(simulator, instrument=replace(simulator.instrument, **instrument))


def behind_foregrounds(simulator, rng):
    """A bright foreground, and one that the maps measure about as well as its prior does."""
    instrument, foregrounds = simulator.instrument, []
    for index, amplitude in [(1, (2.0, 6.0)), (-1, (0.0, 0.3))]:
        modes = rng.standard_normal((1, len(instrument.fields), 16))
        shape = synthesise(modes, instrument.nside)[0]
        seen = [(1 + 0.03 * c) ** index * shape for c in range(len(instrument.channels))]
        foregrounds.append(Template(np.concatenate(seen).astype(np.float32), amplitude))
    return changed(simulator, foregrounds=tuple(foregrounds))


def with_templates(brute_force, simulator):
    truth, mask = brute_force(simulator), simulator.instrument.mask
    for foreground in simulator.instrument.foregrounds:
        kept = foreground.template[:, mask].ravel().astype(float)
        truth.noise = truth.noise + np.ptp(
            foreground.nuisances["amplitude"].bounds
        ) ** 2 / 12 * np.outer(kept, kept)
    return truth


@pytest.mark.parametrize("sky", SKIES)
def test_likelihood_and_bound_marginalise_over_templates(sky, experiment, brute_force, rng):
    clean = experiment(bounds=TWO, lmax=6, **SKIES[sky])
    simulator = behind_foregrounds(clean, rng)
    truth = with_templates(brute_force, simulator)
    maps, points = simulator.simulate(1, "test", range(4)).maps, simulator.priors.draw(5, rng=rng)
    mean = sum(
        np.mean(each.nuisances["amplitude"].bounds) * each.template
        for each in simulator.instrument.foregrounds
    )

    likelihood = baselines(simulator).estimators["exact"].likelihood
    ours = likelihood.at(points)(likelihood.statistics(likelihood.measure(maps)))
    assert np.ptp(ours - truth.log_likelihood(maps - mean, points), axis=1).max() < 0.15

    sigma, without = (np.array([*fisher_bound(s).sigma.values()]) for s in (simulator, clean))
    cost = truth.fisher_sigma() / brute_force(clean).fisher_sigma() - 1
    assert cost.max() > 0.002
    assert sigma / without - 1 == pytest.approx(cost, rel=0.15, abs=5e-4)


@pytest.mark.parametrize("sigmas", [(0,), (0, 0), (0.3, 0.3)])
def test_intervals_hold_behind_foregrounds(sigmas, experiment, rng):
    simulator = behind_foregrounds(experiment("QU", sigmas=sigmas), rng)
    samples = simulator.simulate(2, "test", range(1500))
    (exact,) = classical_estimates(simulator, samples.maps).values()
    assert exact.covers(samples.parameters, 0.68).mean() == pytest.approx(0.68, abs=0.04)
    assert exact.covers(samples.parameters, 0.95).mean() == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(
    ("sigmas", "mask"), [((0,), None), ((0, 0, 0), None), ((0.1,), galactic_mask(4, 25))]
)
def test_an_amplitude_is_known_no_better_than_the_mean_gain(sigmas, mask, experiment):
    clean = experiment(sigmas=sigmas, mask=mask)
    simulator = replace(clean, instrument=clean.instrument.doubting(gain=(0.8, 1.2)))
    # The amplitude goes as the gain squared, and the channels calibrate one another.
    added = 4 * 0.4**2 / 12 / len(sigmas)
    expected = np.sqrt(fisher_bound(clean).sigma["amplitude"] ** 2 + added)
    assert fisher_bound(simulator).sigma["amplitude"] == pytest.approx(expected, rel=1e-3)
    # A lone channel's gain is marginalised over.
    assert ("gains" in baselines(simulator).withheld.get("exact", "")) == (len(sigmas) > 1)


def test_a_gain_that_is_nearly_known_is_divided_out(experiment):
    clean = experiment()
    simulator = replace(clean, instrument=clean.instrument.doubting(gain=(1.199, 1.201)))
    ours, expected = (
        classical_estimates(each, each.simulate(1, "test", range(5)).maps)["exact"].mean
        for each in (simulator, clean)
    )
    assert ours == pytest.approx(expected, rel=2e-3)
