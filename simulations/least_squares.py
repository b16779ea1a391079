"""The harmonic coefficients that fit a full-sky map best.

HEALPix has no exact quadrature, so the adjoint alone is not the inverse of synthesis: the normal
equations must be solved. At lmax = 3 nside - 1 their condition number is 3, 6, 47 and 6,800 at
nside 4, 8, 16 and 32. On finer grids, some mixtures of the highest modes cannot be recovered.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
from scipy.linalg import cholesky, lapack

from cmbforge.simulations.conventions import Array, cell_area, cell_count, multipoles, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.coupling import Block, mode_coupling
from cmbforge.simulations.sphere.rings import check_nside, spin_groups
from cmbforge.simulations.sphere.transform import adjoint, synthesise

LARGEST_EXACT_NSIDE = 32
JACOBI_ITERATIONS = 3


def analyse(maps: Array, lmax: int) -> Array:
    """Coefficients `(sample, field, mode)` of full-sky `(sample, field, cell)`, in the same type.

    Up to nside 32 they are the exact least-squares fit. Above, they come from Jacobi iterations as
    in `healpy.map2alm`, which never amplify noise and are good to ℓ = 2 nside. Past that they
    lose power: 3 to 7% at nside 64.
    """
    coefficients = adjoint(maps, lmax)
    count, field_count, mode_count = coefficients.shape
    nside = nside_of(maps)
    _check_resolved(nside, lmax)
    if nside > LARGEST_EXACT_NSIDE:
        to_maps, to_modes = partial(synthesise, nside=nside), partial(adjoint, lmax=lmax)
        return np.asarray(refine(coefficients, maps, to_maps, to_modes, JACOBI_ITERATIONS))
    flat = coefficients.reshape(count, field_count * mode_count)
    for block in _inverse_blocks(nside, lmax, field_count, flat.dtype):
        flat[:, block.index] = flat.take(block.index, axis=1) @ block.matrix
    return coefficients


def refine(
    projected: Any,
    maps: Any,
    to_maps: Callable[[Any], Any],
    to_modes: Callable[[Any], Any],
    iterations: int,
) -> Any:
    """Coefficients by Jacobi iterations, from `projected`, which is `to_modes(maps)`.

    `to_maps` is a synthesis and `to_modes` its transpose, both on arrays or both on tensors.
    """
    area = cell_area(nside_of(maps))
    coefficients = area * projected
    for _ in range(iterations):
        coefficients = coefficients + area * to_modes(maps - to_maps(coefficients))
    return coefficients


def analysis_noise(nside: int, lmax: int, field_count: int) -> Array:
    """The mean variance `(field, ℓ)` that white noise of unit variance a cell has in `analyse`.

    It is 4π / cells at low ℓ. With lmax = 3 nside - 1 it rises by about 30% at nside 16, but nearly
    twentyfold near ℓ = 85 at nside 32. That excess lies in a few mixtures of modes, which
    `noise_unevenness` measures. Above nside 32 the result is 4π / cells throughout, which is 3%
    high past ℓ = 2 nside. E and B have none below ℓ = 2.
    """
    check_nside(nside)
    _check_resolved(nside, lmax)
    ell = multipoles(lmax)
    variance = np.full((field_count, len(ell)), cell_area(nside))
    for polarisation in spin_groups(field_count)[field_count % 2 :]:
        variance[polarisation, ell < 2] = 0
    if nside <= LARGEST_EXACT_NSIDE:
        for block in _inverse_blocks(nside, lmax, field_count, np.dtype(np.float32)):
            variance.flat[block.index] = np.diag(block.matrix)
    return np.stack([np.bincount(ell, row) / np.bincount(ell) for row in variance])


def noise_unevenness(nside: int, lmax: int, field_count: int) -> Array | None:
    """How far white noise in `analyse` is from independent modes of the variance `analysis_noise`.

    It is the squared departure of their covariance from that, in units of those variances, summed
    over the orders of each pair of multipoles, `(field, ℓ, field, ℓ)`. Above nside 32 it is None:
    up to ℓ = 2 nside, the iterations leave the noise even.
    """
    if nside > LARGEST_EXACT_NSIDE:
        return None
    variance = analysis_noise(nside, lmax, field_count).ravel()
    multipole = np.add.outer(np.arange(field_count) * (lmax + 1), multipoles(lmax)).ravel()
    unevenness = np.zeros((len(variance),) * 2)
    for block in _inverse_blocks(nside, lmax, field_count, np.dtype(np.float32)):
        own = multipole[block.index]
        scale = variance[own] ** -0.5
        departure = scale[:, None] * block.matrix * scale - np.eye(len(own))
        present, starts = np.unique(own, return_index=True)
        rows = np.add.reduceat(departure**2, starts, axis=0)
        unevenness[np.ix_(present, present)] += np.add.reduceat(rows, starts, axis=1)
    return unevenness.reshape(field_count, lmax + 1, field_count, lmax + 1)


def _check_resolved(nside: int, lmax: int) -> None:
    if not 0 <= lmax < 3 * nside:
        raise InputError(
            f"A map of nside {nside} cannot be analysed to lmax {lmax}: "
            f"choose one from 0 to {3 * nside - 1}."
        )


@lru_cache(maxsize=4)
def _inverse_blocks(nside: int, lmax: int, field_count: int, dtype: np.dtype) -> list[Block]:
    blocks = mode_coupling(np.ones((field_count, cell_count(nside))), lmax)
    return [Block(block.index, _positive_inverse(block.matrix).astype(dtype)) for block in blocks]


def _positive_inverse(matrix: Array) -> Array:
    upper, _ = lapack.dpotri(cholesky(matrix))
    return np.asarray(upper + np.triu(upper, 1).T)
