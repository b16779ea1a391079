import healpy as hp
import numpy as np
import pytest
from astropy import units
from astropy.modeling.models import BlackBody
from hypothesis import given, strategies
from scipy.stats import kurtosis

from cmbforge.simulations.bands import Band
from cmbforge.simulations.beams import Beams, gaussian_beam
from cmbforge.simulations.galaxy.stochastic import Galaxy
from cmbforge.simulations.sphere.masks import galactic_mask

NSIDE, LMAX = 16, 47
WHOLE = np.ones(12 * NSIDE**2, bool)
RIGID = ("index_rms", "temperature_rms", "curvature", "ripple", "angle")
PLAIN = {f"{emitter}_{name}": 0 for emitter in ("dust", "synchrotron") for name in RIGID}
EVEN = {"dust_clumping": 0, "dust_disc": 0, "synchrotron_clumping": 0, "synchrotron_disc": 0}
DUST_ALONE, SYNCHROTRON_ALONE = {"synchrotron_amplitude": 0}, {"dust_amplitude": 0}


def draw(ghz, values, count=8, fields="QU", mask=WHOLE, layers=3, fwhm=0):
    """`(sample, channel, field, cell)`, with the other nuisances at their centres."""
    galaxy = Galaxy(fields, mask, layers)
    centre = dict(zip(galaxy.nuisances, galaxy.nuisances.centre, strict=True))
    named = {name: np.full(count, float(values.get(name, own))) for name, own in centre.items()}
    beam = gaussian_beam(fwhm, LMAX)[[int(field != "T") for field in fields]]
    bands = [own if isinstance(own, Band) else Band.narrow(own) for own in ghz]
    beams = Beams(NSIDE, count, [beam] * len(ghz), [None] * len(ghz), bands)
    maps = (galaxy.draw if fwhm else galaxy.emission)(named, beams, rng=np.random.default_rng(3))
    return maps.reshape(count, len(ghz), len(fields), -1)


def spectra(maps, others=None):
    """healpy's TT, EE, BB, TE, EB and TB, averaged over `(sample, field, cell)`."""

    def ring(own):
        return np.pad(hp.reorder(own, n2r=True), [(3 - len(own), 0), (0, 0)])

    pairs = zip(maps, maps if others is None else others, strict=True)
    return np.mean([hp.anafast(ring(one), ring(other)) for one, other in pairs], axis=0)


def in_cmb_units(intensity, ghz):
    equivalence = units.thermodynamic_temperature(ghz * units.GHz, 2.7255 * units.K)
    return intensity.to_value(units.uK, equivalence)


@pytest.mark.parametrize(
    ("emitter", "ghz", "alone"), [("dust", 353, DUST_ALONE), ("synchrotron", 23, SYNCHROTRON_ALONE)]
)
def test_the_spectra_are_the_power_laws_that_were_asked_for(emitter, ghz, alone):
    own = {f"{emitter}_amplitude": 40, f"{emitter}_slope": -0.6, f"{emitter}_e_to_b": 2.5}
    _, ee, bb, *_ = spectra(draw([ghz], PLAIN | EVEN | alone | own, count=24)[:, 0])
    ell = np.arange(4, 33)
    expected = 40 * (ell / 80) ** -0.6 * 2 * np.pi / (ell * (ell + 1))
    for half in np.array_split(np.arange(len(ell)), 2):
        assert np.mean(bb[ell[half]] / expected[half]) == pytest.approx(1, abs=0.07)
        assert np.mean(ee[ell[half]] / expected[half]) == pytest.approx(2.5, rel=0.07)


@given(strategies.floats(1.2, 2), strategies.floats(12, 30), strategies.floats(30, 400))
def test_dust_is_astropys_modified_black_body(index, kelvin, ghz):
    values = PLAIN | DUST_ALONE | {"dust_index": index, "dust_temperature": kelvin}
    (maps,) = draw([ghz, 353], values, count=1, layers=1)
    body = BlackBody(kelvin * units.K)
    own, pivot = (in_cmb_units(body(nu * units.GHz) * nu**index, nu) for nu in (ghz, 353))
    np.testing.assert_allclose(maps[0], own / pivot * maps[1], rtol=1e-4)


def test_a_band_of_two_frequencies_reads_the_sum_of_what_each_does():
    low, high = Band.narrow(80), Band.narrow(110)
    both = Band(np.array([80.0, 110.0]), np.r_[0.3 * low.weights, 0.7 * high.weights])
    maps = draw([low, high, both], {}, count=2)
    np.testing.assert_allclose(maps[:, 2], 0.3 * maps[:, 0] + 0.7 * maps[:, 1], atol=1e-4)


def test_the_index_varies_over_the_sky_as_much_as_was_asked():
    own = {"synchrotron_index_rms": 0.2, "synchrotron_index_slope": -1, "synchrotron_bend": 0}
    maps = draw([23, 46], PLAIN | SYNCHROTRON_ALONE | own)
    indices = np.log2(maps[:, 1] / maps[:, 0])
    np.testing.assert_allclose(indices[:, 0], indices[:, 1], atol=1e-4)
    assert indices.std() == pytest.approx(0.2, rel=0.05)


def test_layers_of_dust_turn_the_polarisation_with_frequency_and_one_layer_does_not():
    def turn(layers):
        maps = draw([100, 353], DUST_ALONE | {"dust_index_rms": 0.2}, layers=layers)
        low, high = (maps[:, :, 0] + 1j * maps[:, :, 1]).swapaxes(0, 1)
        return np.median(np.abs(np.angle(low / high)))

    assert turn(1) < 1e-5 < 0.03 < turn(3)


def test_it_is_far_from_gaussian_and_brighter_toward_the_plane():
    maps = draw([353], {"dust_disc": 1, "dust_clumping": 0.5})[:, 0]
    plane, poles = ~galactic_mask(NSIDE, 10), galactic_mask(NSIDE, 60)
    assert maps[..., plane].std() > 4 * maps[..., poles].std()
    assert np.median(kurtosis(maps[:, 0, poles], axis=1)) > 0.5


def test_the_amplitude_is_that_of_the_kept_sky():
    mask, common = galactic_mask(NSIDE, 40), PLAIN | DUST_ALONE | {"dust_amplitude": 30}
    even, uneven = (draw([353], common | own, 40, mask=mask) for own in (EVEN, {"dust_disc": 1}))
    assert uneven[..., mask].std() == pytest.approx(even[..., mask].std(), rel=0.05)


def test_intensity_is_positive_and_follows_e():
    values = PLAIN | EVEN | DUST_ALONE | {"dust_te": 0.5, "dust_t_to_e": 50}
    maps = draw([353], values, fields="TQU")[:, 0]
    tt, ee, _, te, *_ = spectra(maps)[:, 8:32]
    assert maps[:, 0].min() > 0
    assert np.mean(te / np.sqrt(tt * ee)) == pytest.approx(0.5, abs=0.06)
    assert np.mean(tt / ee) == pytest.approx(50 * 4 * np.expm1(1 / 4), rel=0.15)  # as log-normal


def test_dust_and_synchrotron_are_as_correlated_as_was_asked():
    own = {"correlation": 0.5, "dust_amplitude": 100, "synchrotron_amplitude": 1}
    low, high = draw([23, 353], PLAIN | EVEN | own).swapaxes(0, 1)
    found = spectra(low, high)[1:3, 8:32] / np.sqrt((spectra(low) * spectra(high))[1:3, 8:32])
    assert found.mean() == pytest.approx(0.5, abs=0.05)


def test_the_beam_is_healpys():
    sharp, smooth = (spectra(draw([150], EVEN, fwhm=own)[:, 0])[2] for own in (0, 400))
    beam = hp.gauss_beam(np.radians(400 / 60), LMAX, pol=True)[:, 2]
    np.testing.assert_allclose(smooth[2:30], (sharp * beam**2)[2:30], rtol=0.02)
