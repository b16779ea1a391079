from dataclasses import replace

import numpy as np
import pytest

from cmbforge.simulations.bands import Band
from cmbforge.simulations.components import Components
from cmbforge.simulations.galaxy.stochastic import Galaxy
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.noise.white import WhiteNoise
from cmbforge.simulations.pairing import Pairing, any_variant, can_pair
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies.cmb import CmbSky

MASK = np.ones(768, bool)


@pytest.fixture(scope="module")
def simulator():
    levels = Priors({"noise_level": (0.5, 1.5)})
    channels = tuple(
        Channel(np.ones((2, 24)), (WhiteNoise(np.full((2, 768), 4.0)),), levels, 1.0, band)
        for band in map(Band.narrow, (150, 220))
    )
    galaxy = Galaxy("QU", MASK, layers=1)
    galaxy.nuisances |= Priors({"dust_amplitude": (1, 20), "dust_slope": (0, 0)})
    instrument = Instrument(channels, Preparation("QU", MASK), (galaxy,))
    sky = CmbSky("QU", np.tile(0.05 * np.eye(3), (24, 1, 1)))
    return Simulator(Priors({"amplitude": (0.2, 2)}), sky, instrument)


def powers(maps):
    """The mean squares of the two channels, and their mean product."""
    low, high = maps.reshape(len(maps), 2, -1).swapaxes(0, 1)
    return np.stack([np.mean(own, axis=1) for own in (low**2, high**2, low * high)], axis=1)


@pytest.mark.parametrize("in_components", [False, True])
def test_variants_are_distributed_as_new_skies_are(simulator, in_components, rng):
    survey = Survey.of(simulator.instrument, simulator.priors, simulator.sky)
    components = Components.of(simulator, survey) if in_components else None
    pairing = Pairing(simulator, components)
    groups = [range(start, start + 16) for start in range(0, 192, 16)]
    made = Samples.join([pairing.summarise(1, own, lambda maps: maps, powers) for own in groups])
    draws = [any_variant(components, made, rng) for _ in range(6)]
    mixed, new = Samples.join(draws), simulator.simulate(2, "test", range(400))

    def line(summaries, parameters):
        return np.polyfit(parameters[:, 0], summaries, 1)

    np.testing.assert_allclose(mixed.maps.mean(0), powers(new.maps).mean(0), rtol=0.08)
    np.testing.assert_allclose(mixed.maps.std(0), powers(new.maps).std(0), rtol=0.15)
    slope = 0.05 * (24**2 - 4) / (4 * np.pi)
    assert line(mixed.maps, mixed.parameters)[0, 2] == pytest.approx(slope, rel=0.05)
    assert np.mean(draws[0].maps != draws[1].maps) > 0.9
    assert (np.mean(draws[0].parameters != draws[1].parameters) > 0.9) == in_components

    # A sky's own summary goes with its stored values.
    values = simulator.nuisances.named(made.nuisances)
    noise = made.maps[:, 0] - slope * made.parameters[:, 0]
    assert np.corrcoef(noise, values["noise_level_0"])[0, 1] > 0.8
    dust = made.maps[:, 1] - made.maps[:, 2] - 4 * values["noise_level_1"] ** 2
    assert np.corrcoef(dust, values["foreground_0_dust_amplitude"])[0, 1] > 0.3


def test_a_gain_ties_the_cmb_to_the_galaxy(simulator):
    doubtful = replace(simulator, instrument=simulator.instrument.doubting(gain=(0.9, 1.1)))
    assert can_pair(simulator) and not can_pair(doubtful)
