import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import spherical_jn

from cmbforge.simulations import fnl_pairs
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import cross_spectra
from cmbforge.simulations.nongaussian.generator import draw_pairs
from cmbforge.simulations.nongaussian.grid import GaussLegendreGrid, gauss_legendre_grid
from cmbforge.simulations.nongaussian.large_grid import LargeGrid, product_grid, square
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.nongaussian.transfer import spherical_bessels
from cmbforge.simulations.spectra.cosmology import cmb_spectra


@pytest.fixture(scope="module")
def tables():
    return RadialTables.from_arrays(RadialTables.compute("wmap5", 23, "TQU").arrays())


def test_the_bessel_recurrence_matches_scipy():
    x = np.geomspace(1e-4, 3000, 500)
    ours = np.stack(list(spherical_bessels(300, x)))
    np.testing.assert_allclose(ours, spherical_jn(np.arange(301)[:, None], x), atol=1e-7)


@given(st.integers(2, 24))
def test_the_grid_inverts_and_squares_as_ducc0_does_on_a_finer_one(lmax):
    coefficients = np.random.default_rng(lmax).standard_normal(((lmax + 1) ** 2, 3), np.float32)
    grid = gauss_legendre_grid(lmax)
    maps = grid.synthesise(coefficients)
    exact = square(LargeGrid(lmax, 5 * lmax), coefficients)
    np.testing.assert_allclose(grid.analyse(maps), coefficients, atol=1e-5)
    trimmed = square(product_grid(lmax, 3 * lmax), coefficients)
    np.testing.assert_allclose(trimmed, exact, atol=1e-4 * exact.std())
    np.testing.assert_allclose(grid.analyse(maps**2), exact, atol=1e-4 * exact.std())


def test_a_grid_that_is_trimmed_near_the_poles_still_squares_exactly(rng):
    coefficients, grid = rng.standard_normal((96**2, 2), np.float32), product_grid(95, 285)
    exact = square(LargeGrid(95, 285), coefficients)
    assert len(grid.weights) < len(gauss_legendre_grid(95, 285).weights)
    np.testing.assert_allclose(square(grid, coefficients), exact, atol=1e-4 * exact.std())


def test_the_grid_carries_gradients_in_torch():
    import torch

    grid = GaussLegendreGrid(*map(torch.as_tensor, gauss_legendre_grid(8)))
    coefficients = torch.linspace(-1, 1, 162).reshape(81, 2).requires_grad_()
    (grid.weights @ grid.synthesise(coefficients) ** 2).sum().backward()
    torch.testing.assert_close(coefficients.grad, 2 * coefficients)  # Parseval's theorem


@pytest.mark.slow
def test_the_gaussian_sky_has_cambs_spectra(tables, rng):
    camb = cmb_spectra("wmap5", 23, {}, hold="As", lensing=False)[2:, :2, :2]
    whitening = np.linalg.inv(np.linalg.cholesky(camb))
    assert np.abs(whitening @ tables.spectra[2:] @ whitening.mT - np.eye(2)).max() < 0.005

    gaussian, non_gaussian = draw_pairs(tables, 1000, rng=rng)
    measured = whitening @ cross_spectra(gaussian[:, :2]).mean(axis=0)[2:] @ whitening.mT
    errors = np.sqrt(2 / 1000 / (2 * np.arange(2, 24) + 1))[:, None, None]
    assert np.abs((measured - np.eye(2)) / errors).max() < 4
    assert not gaussian[:, 2].any() and not non_gaussian[:, 2].any()


@pytest.mark.slow
def test_a_finer_grid_changes_nothing_and_a_coarser_one_does(tables):
    coarse, default, fine = (
        draw_pairs(tables, 1, rng=np.random.default_rng(1), degree=degree)[1][0, :2]
        for degree in (46, None, 120)
    )
    assert np.all((default - fine).std(axis=1) < 1e-4 * fine.std(axis=1))
    assert np.all((coarse - fine).std(axis=1) > 1e-2 * fine.std(axis=1))


@pytest.mark.slow
def test_positive_fnl_skews_the_temperature_negative(rng):
    gaussian, non_gaussian = fnl_pairs(20, 15, rng=rng)
    assert gaussian.shape == non_gaussian.shape == (20, 1, hp.Alm.getsize(15))
    g, ng = (hp.alm2map(a[:, 0].astype(complex), 8, pol=False) for a in (gaussian, non_gaussian))
    assert np.mean(g**2 * ng) < -0.1 * np.mean(g**2) * ng.std()


@pytest.mark.parametrize(
    ("cosmology", "fields", "message"), [("wmap5", "B", "TQU"), ({"omk": 0.1}, "T", "flat")]
)
def test_skies_outside_the_method_are_refused(cosmology, fields, message, rng):
    with pytest.raises(InputError, match=message):
        fnl_pairs(1, 15, cosmology, fields, rng=rng)
