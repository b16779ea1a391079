import healpy as hp
import numpy as np

from cmbforge.simulations import gaussian_maps
from cmbforge.simulations.sphere.constrained_fill import fill_gaps


def test_the_fill_of_a_smooth_map_leaves_no_seam(rng):
    ell = np.arange(48)
    spectrum = (ell > 1) * hp.gauss_beam(np.radians(15), 47) ** 2 / (ell + 1) ** 2
    (whole,) = gaussian_maps(32, tt=spectrum[None], rng=rng)
    kept = np.abs(hp.pix2vec(32, np.arange(12288), nest=True)[2]) > 0.3
    (filled,) = fill_gaps(whole.astype(float), kept, rng.standard_normal((1, 48**2)))

    own, true = (hp.anafast(hp.reorder(sky[0], n2r=True)) for sky in (filled, whole))
    assert np.allclose(filled[:, kept], whole[:, kept])
    assert 0.5 < np.mean(own[20:28] / true[20:28]) < 2  # where the beam leaves under 1%
