"""Beam transfer functions."""

import numpy as np

from cmbforge.simulations.conventions import Array


def gaussian_beam(fwhm_arcmin: float, lmax: int) -> Array:
    """B_ℓ of a Gaussian beam for temperature and polarisation, `(2, lmax + 1)`.

    A field of spin s is damped by exp(−(ℓ(ℓ + 1) − s²) σ² / 2) (Challinor et al. 2000).
    """
    sigma = np.radians(fwhm_arcmin / 60) / np.sqrt(8 * np.log(2))
    ell = np.arange(lmax + 1)
    spin = np.array([[0], [2]])
    beam: Array = np.exp(-(ell * (ell + 1) - spin**2) * sigma**2 / 2)
    return beam
