"""The power that multipoles beyond the grid's resolution leave in the spectra of a map.

Sampling multiplies the sky by a comb of points, which couples multipoles as any mask does: the
correlation function of the sky is multiplied by that of the comb.
"""

from itertools import product
from math import isqrt

import numpy as np
from numpy.polynomial.legendre import legval
from scipy.special import roots_legendre

from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.sphere.legendre import wigner_d
from cmbforge.simulations.sphere.pseudo_spectra import pseudo_spectra
from cmbforge.simulations.sphere.rings import spin_groups

MODES_PER_VALUE = 3  # with as many, the mean aliased power gives σ to 10%


def is_aliased(instrument: Instrument) -> bool:
    """Whether the sky has multipoles that the grid cannot resolve."""
    return instrument.lmax >= 3 * instrument.nside


def aliases_evenly(power: Array, instrument: Instrument) -> bool:
    """Whether the unresolved part of auto-spectra `(field, ℓ)` has modes enough to act as noise.

    Fewer leave mixtures of the map's values untouched, from which an estimator can gain much.
    """
    unresolved = np.arange(3 * instrument.nside, instrument.lmax + 1)
    groups = spin_groups(len(power))
    for channel, group in product(instrument.channels, groups):
        seen = (power * channel.transfer**2)[group, unresolved]
        total, squares = (np.sum(seen**order @ (2 * unresolved + 1)) for order in (1, 2))
        if total**2 < MODES_PER_VALUE * len(seen) * instrument.mask.size * squares:
            return False
    return True


def sampled_spectra(spectra: Array, nside: int) -> Array:
    """From a sky's C_ℓ, `(..., field, field, ℓ)`, to a map's, averaged over the sphere.

    Multipoles below 3 nside are taken as resolved, and the others are spread over all ℓ. The
    result ends where there are as many modes as the map has values.
    """
    resolved, sky_lmax = 3 * nside, spectra.shape[-1] - 1
    if sky_lmax < resolved:
        return spectra
    lmax = min(sky_lmax, isqrt(cell_count(nside)) - 1)
    colatitudes, weights = _comb(nside, sky_lmax + lmax)
    modes = 2 * np.arange(resolved, sky_lmax + 1) + 1

    def spread(power: Array, first_spin: int, second_spin: int) -> Array:
        profiles = np.zeros((sky_lmax + 1, len(colatitudes)))
        profiles[first_spin:] = wigner_d(np.array([first_spin]), second_spin, sky_lmax, colatitudes)
        correlation = (power[..., resolved:] * np.sqrt(modes)) @ profiles[resolved:]
        aliased: Array = (correlation * weights) @ profiles[: lmax + 1].T
        aliased /= np.sqrt(2 * np.arange(lmax + 1) + 1)
        aliased[..., :resolved] += power[..., :resolved]
        return aliased

    sampled = np.zeros((*spectra.shape[:-1], lmax + 1))
    field_count = spectra.shape[-2]
    if field_count != 2:
        sampled[..., 0, 0, :] = spread(spectra[..., 0, 0, :], 0, 0)
    if field_count == 3:
        sampled[..., 0, 1:, :] = spread(spectra[..., 0, 1:, :], 2, 0)
        sampled[..., 1:, 0, :] = spread(spectra[..., 1:, 0, :], 2, 0)
    if field_count != 1:
        ee, bb = spectra[..., -2, -2, :], spectra[..., -1, -1, :]
        total, difference = spread(ee + bb, 2, 2), spread(ee - bb, 2, -2)
        sampled[..., -2, -2, :] = (total + difference) / 2
        sampled[..., -1, -1, :] = (total - difference) / 2
        eb, be = spectra[..., -2, -1, :], spectra[..., -1, -2, :]  # unequal between two channels
        total, difference = spread(eb + be, 2, -2), spread(eb - be, 2, 2)
        sampled[..., -2, -1, :] = (total + difference) / 2
        sampled[..., -1, -2, :] = (total - difference) / 2
    return sampled


def _comb(nside: int, lmax: int) -> tuple[Array, Array]:
    """Gauss-Legendre angles, and their solid angles times the comb's correlation function."""
    cosines, weights = roots_legendre(lmax + 1)
    power = pseudo_spectra(np.ones((1, cell_count(nside))), lmax)[0]
    correlation = legval(cosines, power * (2 * np.arange(lmax + 1) + 1) / (4 * np.pi))
    return np.arccos(cosines), 2 * np.pi * weights * correlation
