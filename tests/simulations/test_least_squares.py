import healpy
import numpy as np
import pytest

from cmbforge.simulations.conventions import multipoles
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import from_healpy
from cmbforge.simulations.least_squares import analyse, analysis_noise, noise_unevenness
from cmbforge.simulations.sphere.coupling import synthesis_matrix
from cmbforge.simulations.sphere.transform import synthesise


@pytest.mark.parametrize(("nside", "lmax"), [(1, 2), (2, 1), (16, 47), (64, 100)])
def test_band_limited_skies_are_recovered(rng, nside, lmax):
    coefficients = rng.normal(size=(2, 3, (lmax + 1) ** 2)).astype(np.float32)
    coefficients[:, 1:, :4] = 0
    recovered = analyse(synthesise(coefficients, nside), lmax)
    assert recovered.dtype == np.float32
    np.testing.assert_allclose(recovered, coefficients, atol=3e-5)


def test_fit_and_noise_are_those_of_the_pseudo_inverse(rng):
    inverse = np.linalg.pinv(synthesis_matrix(4, 11, 3, np.ones(192, bool)), rcond=1e-10)
    maps = rng.normal(size=(1, 3, 192))
    np.testing.assert_allclose(analyse(maps, 11).ravel(), inverse @ maps.ravel(), atol=1e-12)
    variance = (inverse**2).sum(axis=1).reshape(3, -1)
    expected = np.transpose([variance[:, multipoles(11) == ell].mean(1) for ell in range(12)])
    np.testing.assert_allclose(analysis_noise(4, 11, 3), expected, atol=1e-7)

    scaled = inverse / np.sqrt(expected[:, multipoles(11)].clip(1e-9)).reshape(-1, 1)
    departure = scaled @ scaled.T - np.diag(variance.ravel() > 1e-9)
    members = np.kron(np.eye(3), multipoles(11) == np.arange(12)[:, None])
    unevenness = noise_unevenness(4, 11, 3).reshape(36, 36)
    np.testing.assert_allclose(unevenness, members @ departure**2 @ members.T, atol=1e-5)


def test_fine_grids_follow_healpy(rng):
    maps = rng.normal(size=(1, 3, 12 * 64**2))
    expected = from_healpy(healpy.map2alm(healpy.reorder(maps[0], n2r=True), lmax=191, iter=3))
    np.testing.assert_allclose(analyse(maps, 191)[0], expected, atol=1e-10)
    noise = analysis_noise(64, 191, 3)[:, multipoles(191)]
    assert (expected**2).sum() / noise.sum() == pytest.approx(1, abs=0.02)


def test_unresolved_multipoles_are_refused():
    with pytest.raises(InputError, match="from 0 to 11"):
        analyse(np.zeros((1, 1, 192)), 12)
