"""Noise measured from the half-difference (d₁ − d₂) / 2 of two maps of one sky.

The sky cancels, and if the halves have equal, independent noise, what is left has the statistics
of the noise in their mean (the HRHD noise of Nagarajappa & Ma 2024).
"""

import numpy as np
import scipy
from scipy.special import roots_legendre

from cmbforge.simulations.conventions import Array, nside_of
from cmbforge.simulations.sphere.hierarchy import average_to, children
from cmbforge.simulations.sphere.legendre import wigner_d
from cmbforge.simulations.sphere.pseudo_spectra import pseudo_spectra
from cmbforge.simulations.sphere.rings import spin_groups

_DECOUPLING_PASSES = 4
_SMOOTHING = 2.0  # in ℓ
_NODES_AT_ONCE = 1024
_PATCH_SIDE = 8  # in cells, at least
_FINEST_PATCH_NSIDE = 128


def noise_spectra(difference: Array, kept: Array, lmax: int) -> Array:
    """N_ℓ `(field, ℓ)` of T, EB or TEB from `(field, cell)`, which must be zero where not kept.

    No beam or pixel window is divided out. On a cut sky the result is the mean over the kept
    part, corrected for the mask's coupling of multipoles, which holds for a smooth N_ℓ.
    """
    measured = [pseudo_spectra(difference[group], lmax) for group in spin_groups(len(difference))]
    if not kept.all():
        mask_spectrum = pseudo_spectra(kept[None].astype(np.float32), lmax)[0]
        measured = [_decouple(pseudo, mask_spectrum, kept.mean()) for pseudo in measured]
    return np.concatenate(measured)


def local_variance(difference: Array, kept: Array) -> Array:
    """The variance per cell, `(field, cell)`, as the mean square in patches of 64 cells or more.

    `difference` must be zero where not kept. Patches with no kept cell are NaN.
    """
    nside = nside_of(difference)
    patches = int(np.clip(nside // _PATCH_SIDE, 1, _FINEST_PATCH_NSIDE))
    counts = children(kept, patches).sum(axis=-1)
    sums = np.array([np.square(children(row, patches)).sum(axis=-1) for row in difference])
    variance = np.divide(sums, counts, out=np.full_like(sums, np.nan), where=counts > 0)
    return average_to(variance, nside)


def _decouple(pseudo: Array, mask_spectrum: Array, fsky: float) -> Array:
    """Divide by what the mask does to a smooth estimate of the spectrum, and refine that.

    White noise is only scaled by f_sky, so just the excess over the white level is coupled.
    """
    lowest = 2 * (len(pseudo) - 1)
    spectra = pseudo / fsky
    for _ in range(_DECOUPLING_PASSES):
        smooth = scipy.ndimage.gaussian_filter1d(spectra[:, lowest:], _SMOOTHING)
        white = smooth[:, -max(1, smooth.shape[1] // 10) :].mean()
        excess = np.pad(np.maximum(smooth - white, 0), ((0, 0), (lowest, 0)))
        coupled = _couple(excess, mask_spectrum) + fsky * white
        ratio = np.divide(excess + white, coupled, out=np.zeros_like(pseudo), where=coupled > 0)
        spectra = pseudo * ratio
    return spectra


def _couple(spectra: Array, mask_spectrum: Array) -> Array:
    """The mean pseudo-C_ℓ of T or of E and B: a mask multiplies correlation functions by its own.

    Chon et al. (2004). E + B goes with the Wigner function d_22, and E − B with d_2-2.
    """
    lmax = len(mask_spectrum) - 1
    norm = np.sqrt((2 * np.arange(lmax + 1) + 1) / (4 * np.pi))
    spins, mixing = ((0,), np.eye(1)) if len(spectra) == 1 else ((2, -2), [[1, 1], [1, -1]])
    combined = mixing @ spectra
    coupled = np.zeros_like(combined)
    cosines, weights = roots_legendre(3 * lmax // 2 + 1)
    for start in range(0, len(cosines), _NODES_AT_ONCE):
        nodes = slice(start, start + _NODES_AT_ONCE)
        angles = np.arccos(cosines[nodes])
        scalar = wigner_d(np.array([0]), 0, lmax, angles)[0]
        mask_correlation = (norm * mask_spectrum) @ scalar
        for row, spin in enumerate(spins):
            ell = slice(abs(spin), None)
            kernel = wigner_d(np.array([2]), spin, lmax, angles)[0] if spin else scalar
            correlation = (norm * combined[row])[ell] @ kernel * mask_correlation
            coupled[row, ell] += 2 * np.pi * kernel @ (weights[nodes] * correlation) / norm[ell]
    return np.linalg.solve(mixing, coupled)
