"""Simple sky cuts, and the monopole and dipole of what a cut leaves."""

import numpy as np

from cmbforge.simulations.conventions import Array, cell_count, nside_of
from cmbforge.simulations.sphere import lazy_healpy as hp


def directions(nside: int) -> Array:
    """The unit vector of each cell's centre, `(3, cell)`."""
    return np.array(hp.pix2vec(nside, np.arange(cell_count(nside)), nest=True))


def cap_mask(nside: int, fsky: float) -> Array:
    """A circular patch about the north pole, in whole rings, that keeps about `fsky` of the sky."""
    mask: Array = directions(nside)[2] > 1 - 2 * fsky
    return mask


def galactic_mask(nside: int, latitude_deg: float) -> Array:
    """The sky further than `latitude_deg` from the Galactic plane."""
    mask: Array = np.abs(directions(nside)[2]) >= np.sin(np.radians(latitude_deg))
    return mask


def dipole_basis(mask: Array) -> Array:
    """Orthonormal maps that span the monopole and dipole on the kept sky, `(4, cell)`."""
    templates = np.vstack([np.ones(mask.size), directions(nside_of(mask))]) * mask
    basis: Array = np.linalg.qr(templates.T).Q.T * mask
    return basis
