"""The spectra between an instrument's channels, in bands of ℓ."""

from dataclasses import dataclass
from itertools import pairwise
from types import ModuleType

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.sphere.ring_sums import Tensor

WIDEST_SHARE = 1 / 12  # of all the multipoles
WIDTH_OVER_ELL = 0.3


def band_edges(lmin: int, lmax: int) -> Array:
    """The first multipole of each band, from 2 at the least, and one past the last.

    The lowest multipoles are bands by themselves.
    """
    edges = [max(lmin, 2)]
    while edges[-1] <= lmax:
        width = max(1, int(min(WIDTH_OVER_ELL * edges[-1], WIDEST_SHARE * (lmax + 1))))
        is_last = edges[-1] + 1.5 * width > lmax + 1
        edges.append(lmax + 1 if is_last else edges[-1] + width)
    return np.array(edges)


def band_matrices(coefficients: Tensor, edges: Array, xp: ModuleType = np) -> Tensor:
    """From `(..., row, mode)` to the mean product of each two rows, `(..., band, row, row)`.

    The sums are in float64, as foregrounds must cancel in them. `xp` is numpy or torch.
    """
    matrices = []
    for start, stop in pairwise((edges**2).tolist()):
        band = xp.asarray(coefficients[..., start:stop], dtype=xp.float64)
        matrices.append(band @ band.mT / (stop - start))
    return xp.stack(matrices, -3)


@dataclass(frozen=True)
class ChannelFactors:
    """Some skies' spectra between combinations of the channels, as their Cholesky factors.

    A group is one field, or all of them. Within each field, every combination but the last holds
    no CMB.
    """

    edges: Array
    """Of the bands."""
    basis: Array
    """Each combination's weights times each row's rms noise, `(group, band, combination, row)`."""
    factors: Array
    """`(sample, group, band, combination, combination)`."""
    cleaned: Array
    """The C_ℓ in µK² that the other combinations leave in the last, `(sample, field, band)`."""
    noise: Array
    """How much of that is the nominal noise."""
    noise_levels: Array
    """With splits, ln of each channel's noise power over the nominal, `(sample, channel)`."""
