"""The harmonic coefficients that fit a full-sky map best."""

from functools import lru_cache

import numpy as np

from cmbforge.simulations.conventions import Array, cell_count, multipoles, nside_of
from cmbforge.simulations.coupling import Block, mode_coupling
from cmbforge.simulations.transform import adjoint


def analyse(maps: Array, lmax: int) -> Array:
    """Least-squares coefficients `(sample, field, mode)` of full-sky `(sample, field, cell)`."""
    projected = adjoint(maps, lmax)
    flat = projected.reshape(len(maps), -1)
    for block in _inverse_blocks(nside_of(maps), lmax, maps.shape[1]):
        flat[:, block.index] = flat[:, block.index] @ block.matrix
    return projected


def analysis_noise(nside: int, lmax: int, field_count: int) -> Array:
    """The mean variance `(field, ℓ)` that white noise of unit variance a cell has in `analyse`."""
    variance = np.zeros(field_count * (lmax + 1) ** 2)
    for block in _inverse_blocks(nside, lmax, field_count):
        variance[block.index] = np.diag(block.matrix)
    ell = multipoles(lmax)
    return np.stack(
        [np.bincount(ell, row) for row in variance.reshape(field_count, -1)]
    ) / np.bincount(ell)


@lru_cache(maxsize=4)
def _inverse_blocks(nside: int, lmax: int, field_count: int) -> list[Block]:
    blocks = mode_coupling(np.ones((field_count, cell_count(nside))), lmax)
    return [Block(block.index, np.linalg.pinv(block.matrix, hermitian=True)) for block in blocks]
