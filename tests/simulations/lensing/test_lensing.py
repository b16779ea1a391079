from dataclasses import replace

import healpy as hp
import numpy as np
import pytest

from cmbforge.analysis.ksw import KSW
from cmbforge.simulations.harmonics import cross_spectra, draw_coefficients, from_healpy, to_healpy
from cmbforge.simulations.lensing.lens import Lens
from cmbforge.simulations.lensing.remapping import Deflection
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.spectra.lensing import LensingSpectra, packed_lensing_spectra

from bispectra import band_errors, predicted_shift, twin_skies


def white(fields, lmax, rng):
    spectra = np.eye(fields) * (np.arange(lmax + 1) > 1)[:, None, None]
    return draw_coefficients(spectra[None], rng=rng)[0]


def test_a_weak_lens_adds_the_product_of_the_gradients(rng):
    sky, potential = white(2, 6, rng)
    (_, *of_sky), (_, *of_potential) = (
        hp.alm2map_der1(to_healpy(each).astype(complex), 32) for each in (sky, potential)
    )
    expected = from_healpy(hp.map2alm(np.sum(np.multiply(of_sky, of_potential), axis=0), 12))
    above, below = (Deflection(e * potential, 40, "T")(sky[None], 12)[0] for e in (1e-3, -1e-3))
    np.testing.assert_allclose((above - below)[4:] / 2e-3, expected[4:], atol=0.01 * expected.std())


def test_lensed_polarisation_turns_with_the_sky(rng):
    """The bases of Q and U at a point and at its source differ, and most near the poles."""

    def turned(coefficients):
        alms = to_healpy(coefficients).astype(complex)
        for alm in alms:
            hp.rotate_alm(alm, 0.3, 1.1, 2.0)
        return from_healpy(alms).astype(np.float32)

    def lensed(fields):
        return Deflection(0.005 * fields[2], 80, "TQU")(fields[:2], 8)

    fields = white(3, 8, rng)
    assert lensed(fields)[2].std() > 0.05
    np.testing.assert_allclose(lensed(turned(fields)), turned(lensed(fields)), atol=1e-3)


@pytest.fixture(scope="module")
def spectra():
    packed = packed_lensing_spectra("planck2018", 300, {}, reach=400, hold="As")
    return LensingSpectra.unpack(packed, 300)


@pytest.mark.slow
def test_lensed_skies_have_cambs_spectra(spectra, rng):
    lens, edges = Lens(spectra, "TQU"), [2, 150, 225]
    errors = np.mean([band_errors(lens, edges, rng) for _ in range(4)], axis=0)
    assert np.all(np.abs(errors) < [[0.005], [0.005], [0.02]])
    remapped_b = cross_spectra(lens.draw(rng=rng))[2:, 2, 2] / spectra.remapped[2:, 2, 2]
    assert remapped_b.mean() == pytest.approx(1, abs=0.05)


@pytest.mark.slow
def test_ksw_is_shifted_as_the_isw_lensing_bispectrum_predicts(spectra, rng):
    unlensed = spectra.unlensed[:41].copy()
    unlensed[:, 0, 2] = unlensed[:, 2, 0] = 0.9 * np.sqrt(unlensed[:, 0, 0] * unlensed[:, 2, 2])
    faint = unlensed[:32] * np.outer([1, 1, 0], [1, 1, 0])
    lens = Lens(replace(spectra, unlensed=unlensed, remapped=faint, lensed=faint), "T")
    tables = RadialTables.compute("planck2018", 31, "T")
    ksw = KSW.build(tables)
    lensed, plain = np.swapaxes([twin_skies(lens, rng) for _ in range(100)], 0, 1)
    shifts, expected = ksw(lensed) - ksw(plain), predicted_shift(tables, lens, ksw.fisher_sigma)

    error = shifts.std() / 10
    assert abs(expected) > 10 * error
    assert shifts.mean() == pytest.approx(expected, abs=3 * error)
    corrected = ksw.with_lensing_term([(lensed[:50], plain[:50])])
    assert np.mean(corrected(lensed[50:]) - ksw(plain[50:])) == pytest.approx(0, abs=6 * error)
