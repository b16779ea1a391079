from dataclasses import replace
from itertools import product
from math import factorial

import healpy as hp
import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from cmbforge.analysis.bispectrum import fnl_fisher_sigma, reduced_bispectrum
from cmbforge.analysis.ksw import KSW
from cmbforge.simulations.conventions import multipoles
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import draw_coefficients
from cmbforge.simulations.nongaussian.generator import draw_pairs
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.spectra.cosmology import camb_parameters, resolve_cosmology
from cmbforge.simulations.sphere.diffusive_fill import Inpainter
from cmbforge.simulations.sphere.transform import adjoint, synthesise


@pytest.fixture(scope="module")
def tables():
    return RadialTables.compute("wmap5", 47, "TE")


def temperature(tables):
    alpha, beta = tables.alpha[:, :1], tables.beta[:, :1]
    return replace(tables, spectra=tables.spectra[:, :1, :1], alpha=alpha, beta=beta)


def wigner_3j_squared(*ells):
    half, odd = divmod(sum(ells), 2)
    if odd or max(ells) > half:
        return 0
    factors = [factorial(2 * (half - ell)) / factorial(half - ell) ** 2 for ell in ells]
    return np.prod(factors) * factorial(half) ** 2 / factorial(2 * half + 1)


@pytest.mark.slow
def test_the_bispectrum_and_the_bound_match_independent_values(tables):
    ours = [reduced_bispectrum(tables, 10, ell, ell)[0, 0, 0] for ell in (10, 20, 47)]
    np.testing.assert_allclose(ours, [-1.275e-2, -2.849e-3, -6.648e-4], rtol=0.005)
    assert fnl_fisher_sigma(temperature(tables)) == pytest.approx(188.8, rel=0.005)
    assert fnl_fisher_sigma(tables) == pytest.approx(130.7, rel=0.005)


@pytest.mark.slow
def test_the_bispectrum_matches_cambs_own(tables, tmp_path):
    bispectrum = pytest.importorskip("camb.bispectrum")
    settings = bispectrum.BispectrumParams(
        do_lensing_bispectrum=False, do_primordial_bispectrum=True, Slice_Base_L=10, deltas=[0]
    )
    with camb_parameters(resolve_cosmology("wmap5")) as parameters:
        parameters.DoLensing = False
        parameters.max_l, parameters.max_eta_k = 300, 3000
        with threadpool_limits(1):  # on several threads, a few of CAMB's rows vary from run to run
            bispectrum.get_bispectrum(parameters, settings, output_root=f"{tmp_path}/")
    rows = np.loadtxt(settings.expected_output_files(f"{tmp_path}/")[0])
    rows = rows[(rows[:, 0] >= 5) & (rows[:, 0] <= 47)]
    ours = [reduced_bispectrum(tables, 10, ell, ell)[0, 0, 0] for ell in rows[:, 0].astype(int)]
    assert len(ours) > 5
    np.testing.assert_allclose(ours, rows[:, 1], rtol=0.01)


@pytest.mark.slow
def test_the_bound_with_beam_and_noise_is_the_sum_over_triangles(tables):
    beam = hp.gauss_beam(0.3, 47) * (np.arange(48) <= 9)
    noise = np.outer([30, 0.01], np.ones(48))
    inverse = {
        ell: np.linalg.inv(tables.spectra[ell] + np.diag(noise[:, ell]) / beam[ell] ** 2)
        for ell in range(2, 10)
    }
    fisher = 0
    for ells in product(inverse, repeat=3):
        b = reduced_bispectrum(tables, *ells)
        triangles = np.prod(2 * np.array(ells) + 1) * wigner_3j_squared(*ells) / (4 * np.pi)
        fisher += triangles / 6 * np.einsum("abc,ax,by,cz,xyz", b, *map(inverse.get, ells), b)
    assert fnl_fisher_sigma(tables, beam, noise) == pytest.approx(fisher**-0.5, rel=1e-6)


@pytest.mark.slow
def test_ksw_has_slope_one_and_the_fisher_scatter_through_beam_and_noise(tables, rng):
    beam, noise = hp.gauss_beam(0.05, 47), np.outer([2, 1e-4], np.ones(48))
    ksw = KSW.build(tables, beam, noise)
    gaussian, non_gaussian = (a * beam[multipoles(47)] for a in draw_pairs(tables, 500, rng=rng))
    gaussian += draw_coefficients(np.tile(np.diag(noise[:, 0]), (500, 48, 1, 1)), rng=rng)
    assert ksw.slopes(gaussian, non_gaussian).mean() == pytest.approx(1, abs=0.03)
    assert ksw(gaussian).std() == pytest.approx(fnl_fisher_sigma(tables, beam, noise), rel=0.12)
    assert ksw.slopes(gaussian[:100], non_gaussian[100:200]).mean() == pytest.approx(0, abs=0.02)
    with pytest.raises(InputError, match="lmax 47"):
        ksw(gaussian[..., :100])


@pytest.mark.slow
def test_on_a_cut_sky_ksw_stays_unbiased_and_the_linear_term_helps(tables, rng):
    mask = np.abs(hp.pix2vec(32, np.arange(12 * 32**2), nest=True)[2]) > 0.3
    inpainter = Inpainter(mask)

    def observe(coefficients):
        maps = inpainter(synthesise(coefficients[:, :1], 32))
        return adjoint(maps, 47) * 4 * np.pi / len(mask)

    gaussian, non_gaussian = map(observe, draw_pairs(tables, 800, rng=rng))
    plain = KSW.build(temperature(tables))
    ksw = plain.with_linear_term([gaussian[:400]])
    assert ksw(gaussian[400:]).std() < 0.95 * plain(gaussian[400:]).std()
    ksw = ksw.calibrated([(gaussian[:400], non_gaussian[:400])])
    assert ksw.slopes(gaussian[400:], non_gaussian[400:]).mean() == pytest.approx(1, abs=0.06)
    assert ksw(gaussian[400:]).std() == pytest.approx(188.8 / np.sqrt(mask.mean()), rel=0.2)
