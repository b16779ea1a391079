import healpy as hp
import numpy as np
import pytest

from cmbforge.simulations.conventions import multipoles
from cmbforge.simulations.noise.half_rings import noise_spectra
from cmbforge.simulations.sphere.transform import synthesise


@pytest.mark.slow
def test_a_mask_does_not_move_steep_noise_between_scales_or_from_e_to_b(rng):
    nside, lmax, count = 32, 64, 100
    ell = np.arange(lmax + 1)
    truth = np.outer([1, 3, 1], 1 + (40 / (ell + 5)) ** 2) * (ell > 1)
    deviation = np.sqrt(truth)[:, multipoles(lmax)]
    maps = synthesise(deviation * rng.standard_normal((count, *deviation.shape)), nside)
    kept = np.abs(hp.pix2vec(nside, np.arange(maps.shape[-1]), nest=True)[2]) > 0.3
    mean = np.mean([noise_spectra(noise * kept, kept, lmax) for noise in maps], axis=0)
    for band in (slice(10, 25), slice(25, 40), slice(40, 55)):
        np.testing.assert_allclose((mean[:, band] / truth[:, band]).mean(axis=1), 1, atol=0.02)
