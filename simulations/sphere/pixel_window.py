"""The window function of HEALPix cells, computed from their shapes."""

from functools import lru_cache

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere import lazy_healpy as hp
from cmbforge.simulations.sphere.legendre import wigner_d
from cmbforge.simulations.sphere.rings import check_nside

POINTS_PER_SIDE = 12
RESOLVED_MULTIPOLES = 12  # times nside: as far as that quadrature holds
LARGEST_INTEGRATED_NSIDE = 32
SEPARATION_BINS = 512
FINEST_NSIDE = 2**29


def pixel_window(nside: int, lmax: int) -> Array:
    """The factor by which averaging over cells scales a_ℓm: `(2, lmax + 1)`, T and polarisation.

    Its square is the mean, over all pairs of points that share a cell, of P_ℓ(cos γ), or of
    d^ℓ_22(γ) for polarisation, where γ is their separation. Polarisation is zero below ℓ = 2.
    It matches the HEALPix files to 1e-4 (3e-4 at nside 2). Past ℓ = 12 nside, where it is below
    0.07, it follows the ℓ^(-3/2) law of any shape with sharp edges, without the ripples of ±0.03.
    """
    check_nside(nside)
    if lmax < 0:
        raise InputError(f"lmax is {lmax}: choose 0 or more.")
    # Small cells are flat, so finer grids have the same shapes on a smaller scale.
    integrated = min(nside, LARGEST_INTEGRATED_NSIDE)
    separation, share = _separations(integrated)
    separation = separation * integrated / nside

    resolved = min(lmax, RESOLVED_MULTIPOLES * nside)
    norm = np.sqrt((2 * np.arange(resolved + 1) + 1) / (4 * np.pi))
    power = np.zeros((2, lmax + 1))
    for row, spin in enumerate((0, 2)):
        kernel = wigner_d(np.array([spin]), spin, resolved, separation)[0]
        power[row, spin : resolved + 1] = kernel @ share / norm[spin:]
    cubes = (np.arange(lmax + 1) + 0.5) ** 3
    last_ripple = slice(resolved // 2, resolved + 1)
    level = (power * cubes)[:, last_ripple].mean(axis=1, keepdims=True)
    power[:, resolved + 1 :] = level / cubes[resolved + 1 :]
    return np.sqrt(power)


@lru_cache(maxsize=8)
def _separations(nside: int) -> tuple[Array, Array]:
    """Angles in radians, and the share of pairs of points in one cell that are so far apart."""
    nodes, weights = np.polynomial.legendre.leggauss(POINTS_PER_SIDE)
    pair_weights = np.outer(np.outer(weights, weights), np.outer(weights, weights)).ravel()
    widest = 2 * hp.max_pixrad(nside)
    share, moment = np.zeros((2, SEPARATION_BINS))
    for face, x, y, copies in _distinct_cells(nside):
        sides = ((start + (nodes + 1) / 2) * FINEST_NSIDE / nside for start in (x, y))
        across, along = np.meshgrid(*(side.astype(np.int64) for side in sides))
        fine = hp.xyf2pix(FINEST_NSIDE, across.ravel(), along.ravel(), face, nest=True)
        points = np.array(hp.pix2vec(FINEST_NSIDE, fine, nest=True))
        angle = np.arccos(np.minimum(points.T @ points, 1)).ravel()
        bins = (angle * (SEPARATION_BINS / widest)).astype(np.int64)
        share += copies * np.bincount(bins, pair_weights, SEPARATION_BINS)
        moment += copies * np.bincount(bins, pair_weights * angle**2, SEPARATION_BINS)
    filled = share > 0
    return np.sqrt(moment[filled] / share[filled]), share[filled] / share.sum()


def _distinct_cells(nside: int) -> list[tuple[int, int, int, int]]:
    """Face, x and y of the cells that no reflection relates, and how many share each shape."""
    cells = []
    for x in range(nside):
        for y in range(x + 1):
            mirrored = 1 if x == y else 2
            cells.append((0, x, y, 8 * mirrored))
        # In an equatorial face, the shape depends on latitude alone.
        cells.append((4, x, nside - 1, 4 * (nside - x) * (1 if x == 0 else 2)))
    return cells
