import healpy as hp
import numpy as np

from cmbforge.simulations.sphere.pseudo_spectra import pseudo_spectra


def test_they_are_anafasts_without_iterations():
    maps = np.random.default_rng(0).standard_normal((2, 3, 3, 192))
    maps[..., :50] = 0
    spectra = pseudo_spectra(maps, 9)
    assert spectra.shape == (2, 3, 3, 10)
    expected = hp.anafast(hp.reorder(maps[1, 2], n2r=True), lmax=9, iter=0)[:3]
    np.testing.assert_allclose(spectra[1, 2], expected, atol=1e-12)
