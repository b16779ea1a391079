"""Rotations between the Galactic frame and the ecliptic and equatorial (J2000) ones."""

from typing import Any, Literal

import numpy as np

from cmbforge.simulations.conventions import Array, cell_count, lmax_of
from cmbforge.simulations.sphere import lazy_healpy as hp

Frame = Literal["galactic", "ecliptic", "equatorial"]

HEALPIX_LETTERS: dict[Frame, str] = {"galactic": "G", "ecliptic": "E", "equatorial": "C"}
_CELLS_AT_ONCE = 1 << 20


def _rotator(source: Frame, destination: Frame) -> Any:
    return hp.Rotator(coord=[HEALPIX_LETTERS[source], HEALPIX_LETTERS[destination]])


def cells_under(nside: int, frame: Frame, other_nside: int, other_frame: Frame) -> Array:
    """For each cell of one NESTED grid, the cell of another grid that holds its centre."""
    matrix = _rotator(frame, other_frame).mat
    found = np.empty(cell_count(nside), np.int32)
    for start in range(0, found.size, _CELLS_AT_ONCE):
        cells = np.arange(start, min(start + _CELLS_AT_ONCE, found.size))
        directions = np.einsum("ij,jc->ic", matrix, hp.pix2vec(nside, cells, nest=True))
        found[cells] = hp.vec2pix(other_nside, *directions, nest=True)
    return found


def rotate(coefficients: Array, source: Frame, destination: Frame) -> Array:
    """Rotate `(sample, field, mode)`. E and B turn as scalars, which turns Q and U as spin 2."""
    from cmbforge.simulations.harmonics import from_healpy, to_healpy

    if source == destination:
        return coefficients
    rotator = _rotator(source, destination)
    alm = to_healpy(coefficients).astype(np.complex128)
    rows = alm.reshape(-1, alm.shape[-1])
    rotated = [rotator.rotate_alm(row, lmax=lmax_of(coefficients)) for row in rows]
    return from_healpy(np.reshape(rotated, alm.shape))
