"""A turn of the plane of polarisation, by the sky itself or by a detector.

A turn by ψ multiplies Q + iU, and so E + iB, by exp(2iψ) in the COSMO convention. Then
EB = (EE − BB) sin 4ψ / 2 and TB = TE sin 2ψ, as in Minami & Komatsu (2020).
"""

import numpy as np

from cmbforge.simulations.conventions import Array

LARGEST_TURN = 45  # degrees. Spectra of E and B repeat after twice as much
TURN_RATE = np.radians([[0, -2], [2, 0]])
"""The derivative of a `turning` per degree, over the turning itself."""


def turning(degrees: Array, field_count: int = 2) -> Array:
    """From angles `(...)` to the matrices `(..., field, field)` that turn the last two fields."""
    phase = 2 * np.radians(degrees)
    matrices = np.tile(np.eye(field_count), (*phase.shape, 1, 1))
    if field_count > 1:
        matrices[..., -2, -2] = matrices[..., -1, -1] = np.cos(phase)
        matrices[..., -1, -2], matrices[..., -2, -1] = np.sin(phase), -np.sin(phase)
    return matrices


def turn_maps(maps: Array, degrees: Array) -> None:
    """Turn `(..., sample, field, cell)` in place, each sample by its angle, `(sample,)`."""
    maps[...] = turning(degrees, maps.shape[-2]).astype(maps.dtype) @ maps


def turned_spectra(spectra: Array, degrees: Array) -> Array:
    """The spectra `(sample, ℓ, field, field)` of skies that are turned by `(sample,)`."""
    matrices = turning(degrees, spectra.shape[-1])[:, None]
    turned: Array = matrices @ spectra @ matrices.mT
    return turned
