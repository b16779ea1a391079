import healpy as hp
import numpy as np
import pytest
from astropy import units
from astropy.modeling.models import BlackBody

from cmbforge.simulations.beams import gaussian_beam
from cmbforge.simulations.galaxy.emission import frequency_scaling
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.noise.white import WhiteNoise
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies.peak import PeakSky
from cmbforge.simulations.sphere.masks import cap_mask, galactic_mask

NSIDE, LMAX, CELLS = 8, 16, 768
FULL_SKY = Preparation("T", np.ones(CELLS, bool))
SHARP = Channel(np.ones((1, LMAX + 1)))


def simulate(instrument, count, split="train"):
    simulator = Simulator(Priors({"ell_p": (8, 8.001)}), PeakSky("T", LMAX), instrument)
    return simulator.simulate(1, split, range(count)).maps


def test_the_beam_is_healpys():
    expected = hp.gauss_beam(np.radians(5), 40, pol=True)[:, :2].T
    np.testing.assert_allclose(gaussian_beam(300, 40), expected)


@pytest.mark.parametrize("fsky", [0.05, 0.2, 0.5, 1])
def test_masks_keep_the_area_of_their_shape(fsky):
    assert cap_mask(64, fsky).mean() == pytest.approx(fsky, abs=0.003)
    assert galactic_mask(64, np.degrees(np.arcsin(1 - fsky))).mean() == pytest.approx(
        fsky, abs=0.006
    )


def test_maps_have_the_peak_spectrum_through_the_beam_plus_noise():
    channel = Channel(gaussian_beam(600, LMAX)[:1], (WhiteNoise(np.full((1, CELLS), 4.0)),))
    maps = simulate(Instrument((channel,), FULL_SKY), 300)
    measured = np.mean([hp.anafast(hp.reorder(m[0], n2r=True), lmax=LMAX) for m in maps], axis=0)

    ell = np.arange(LMAX + 1)
    signal = (np.exp(-((ell - 8) ** 2) / 50) + 1e-5) * hp.gauss_beam(np.radians(10), LMAX) ** 2
    error = np.sqrt(2 / (2 * ell + 1) / len(maps))
    assert np.all(np.abs(measured / (signal + 4 * np.pi * 4 / CELLS) - 1) < 4 * error)


def test_channels_see_one_sky_with_their_own_gain_and_a_shared_foreground():
    sky = simulate(Instrument((SHARP,), FULL_SKY), 50)
    template = np.array([[1.0], [3.0]]) * np.ones(CELLS)
    dusty = simulate(Instrument((SHARP, SHARP), FULL_SKY, (Template(template, (1, 2)),)), 50)
    gains = simulate(Instrument((SHARP, SHARP), FULL_SKY).doubting(gain=(0.9, 1.1)), 50) / sky

    amplitude = (dusty - sky) / template
    np.testing.assert_allclose(
        amplitude, np.broadcast_to(amplitude[:, :1, :1], dusty.shape), atol=1e-4
    )
    assert 1 <= amplitude.min() < 1.2 < 1.8 < amplitude.max() <= 2
    assert np.ptp(gains, axis=-1).max() < 1e-5 < np.abs(gains[:, 0] - gains[:, 1]).min()


def test_splits_share_no_sky():
    train, test = (simulate(Instrument((SHARP,), FULL_SKY), 20, s)[:, 0] for s in ("train", "test"))
    assert np.abs(np.corrcoef(train, test)[:20, 20:]).max() < 0.5


def test_the_dipole_comes_out_of_temperature_alone_as_in_healpy(rng):
    mask = cap_mask(NSIDE, 0.6)
    maps = rng.normal(3, 1, (1, 3, CELLS)).astype(np.float32)
    prepared = Preparation("TQU", mask, remove_dipole=True)(maps.copy(), rng=rng)[0]
    expected = hp.remove_dipole(np.where(mask, maps[0, 0], hp.UNSEEN), nest=True)

    np.testing.assert_allclose(prepared[0, mask], expected[mask], atol=1e-4)
    np.testing.assert_array_equal(prepared[1:], maps[0, 1:] * mask)


def test_dust_scales_as_astropys_black_body():
    def in_cmb_temperature(ghz):
        intensity = BlackBody(19.6 * units.K)(ghz * units.GHz) * ghz**1.53
        return intensity.to(
            units.K, units.thermodynamic_temperature(ghz * units.GHz, 2.7255 * units.K)
        )

    expected = float(in_cmb_temperature(100) / in_cmb_temperature(353))
    assert frequency_scaling("dust", 353, 100) == pytest.approx(expected, rel=1e-5)
