"""Parts of the data that share their signal, and not their noise."""

from dataclasses import replace

import numpy as np
import pytest

from cmbforge.simulations.beams import gaussian_beam
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.galaxy import Foreground
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.noise.coloured import ColouredNoise
from cmbforge.simulations.noise.library import NoiseLibrary
from cmbforge.simulations.noise.white import WhiteNoise
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies.peak import PeakSky

LMAX, CELLS = 8, 192
BANDS = tuple(Channel(gaussian_beam(fwhm, LMAX)[[1, 1]]) for fwhm in (600, 900))
QUIET = Instrument(BANDS, Preparation("QU", np.ones(CELLS, bool)))


class Speckle(Foreground):
    def draw(self, nuisances, beams, *, rng):
        return rng.standard_normal((beams.count, 2 * len(beams.transfers), CELLS), np.float32)


def simulate(instrument, count):
    priors = Priors({"ell_p_e": (3, 6), "ell_p_b": (3, 6)})
    return Simulator(priors, PeakSky("QU", LMAX), instrument).simulate(1, "test", range(count))


def with_noise(*noise):
    return replace(QUIET, channels=tuple(replace(band, noise=noise) for band in BANDS))


def test_splits_share_the_sky_the_foregrounds_and_the_bands_nuisances():
    priors = {"gain": (0.5, 2), "beam_width": (0.5, 2), "angle": (-20, 20)}
    whole = replace(QUIET, foregrounds=(Speckle(),)).doubting(**priors)
    expected, found = simulate(whole, 4), simulate(whole.split_into(3), 4)
    np.testing.assert_array_equal(found.maps, np.tile(expected.maps, (1, 3, 1)))
    np.testing.assert_array_equal(found.nuisances, expected.nuisances)


def test_their_noise_is_independent_and_its_mean_has_the_stated_depth():
    spectrum = np.tile(0.3 * (np.arange(LMAX + 1) > 1), (2, 1))
    whole = with_noise(
        WhiteNoise(np.full((2, CELLS), 2.0)), ColouredNoise(spectrum, np.ones(CELLS))
    )
    maps = simulate(whole.split_into(3), 300).maps - np.tile(simulate(QUIET, 300).maps, (1, 3, 1))
    stated = 2 + 0.3 * ((LMAX + 1) ** 2 - 4) / (4 * np.pi)
    covariance = np.cov(maps.swapaxes(0, 1).reshape(12, -1))
    np.testing.assert_allclose(covariance / stated, 3 * np.eye(12), atol=0.1)


def test_each_split_has_a_noise_level_of_its_own():
    whole = with_noise(WhiteNoise(np.ones((2, CELLS)))).doubting(noise_level=(0.2, 3), gain=(1, 2))
    names = whole.split_into(2).nuisances.names
    assert names == ["gain_0", "gain_1", *(f"noise_level_{number}" for number in range(4))]
    found = simulate(whole.split_into(2), 5)
    difference = (found.maps[:, :4] - found.maps[:, 4:]).reshape(5, 2, -1).std(axis=-1)
    expected = 2**0.5 * np.hypot(found.nuisances[:, 2:4], found.nuisances[:, 4:])
    np.testing.assert_allclose(difference, expected, rtol=0.12)


def test_noise_maps_cannot_be_split():
    with pytest.raises(InputError, match="list each part as a channel"):
        with_noise(NoiseLibrary(np.ones((3, 2, CELLS)))).split_into(2)
