import healpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.simulations.harmonics import cross_spectra, draw_coefficients, from_healpy, to_healpy


def test_layout_is_the_documented_one(rng):
    coefficients = rng.normal(size=36)
    alm = to_healpy(coefficients)
    assert alm[healpy.Alm.getidx(5, 3, 0)] == coefficients[12]
    expected = (coefficients[14] + 1j * coefficients[10]) / np.sqrt(2)
    assert alm[healpy.Alm.getidx(5, 3, 2)] == pytest.approx(expected)


@given(st.integers(0, 12), st.lists(st.integers(0, 3), max_size=3), st.sampled_from(["f4", "f8"]))
def test_healpy_layout_round_trips(lmax, leading, dtype):
    coefficients = np.random.default_rng(lmax).normal(size=(*leading, (lmax + 1) ** 2))
    returned = from_healpy(to_healpy(coefficients.astype(dtype)))
    assert returned.dtype == dtype
    np.testing.assert_allclose(returned, coefficients, rtol=1e-6)


def test_cross_spectra_match_healpy(rng):
    coefficients = rng.normal(size=(2, 3, 100))
    measured = cross_spectra(coefficients)[1]
    alm = to_healpy(coefficients[1])
    for first, second in np.ndindex(3, 3):
        expected = healpy.alm2cl(alm[first], alm[second])
        np.testing.assert_allclose(measured[:, first, second], expected)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_draws_have_the_covariance_even_when_it_is_singular(rng, rank):
    factor = rng.normal(size=(4, 3, rank))
    covariance = factor @ factor.mT
    drawn = draw_coefficients(np.tile(covariance, (20_000, 1, 1, 1)), rng=rng)
    assert drawn.dtype == np.float32
    deviation = np.sqrt(np.einsum("lii->li", covariance))
    error = cross_spectra(drawn).mean(axis=0) - covariance
    assert np.abs(error / deviation[:, None] / deviation[..., None]).max() < 0.04
    assert np.linalg.matrix_rank(drawn[0, :, 9:], tol=1e-4) == rank


def test_a_field_without_power_is_zero_and_spends_no_random_numbers():
    covariance = np.tile(np.diag([0.0, 2.0]), (3, 5, 1, 1))
    both = draw_coefficients(covariance, rng=np.random.default_rng(1))
    alone = draw_coefficients(covariance[..., 1:, 1:], rng=np.random.default_rng(1))
    assert not both[:, 0].any()
    np.testing.assert_array_equal(both[:, 1:], alone)
