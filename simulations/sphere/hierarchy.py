"""Masks, variances and cell averages moved between NESTED grids, with no harmonic transform."""

import numpy as np

from cmbforge.simulations.conventions import Array, cell_count, nside_of
from cmbforge.simulations.sphere.frames import Frame, cells_under


def children(maps: Array, nside: int) -> Array:
    """`(..., cell)` as `(..., cell at the coarser nside, child)`."""
    return maps.reshape(*maps.shape[:-1], cell_count(nside), -1)


def average_to(maps: Array, nside: int) -> Array:
    """The mean over each cell of another grid; a finer grid repeats the values."""
    if nside >= nside_of(maps):
        return np.repeat(maps, cell_count(nside) // maps.shape[-1], axis=-1)
    means: Array = children(maps, nside).mean(axis=-1, dtype=np.float64)
    return means


def mask_at(mask: Array, nside: int, frame: Frame = "galactic") -> Array:
    """A mask given in `frame` as a Galactic one that keeps a cell only if all of it was kept.

    Across frames, overlap is judged at 16 points or more in each cell.
    """
    if frame != "galactic":
        fine = max(nside_of(mask), 4 * nside)
        cut = mask_at(mask, fine)[cells_under(fine, "galactic", fine, frame)]
        return mask_at(cut, nside)
    if nside >= nside_of(mask):
        return average_to(mask, nside)
    return np.asarray(children(mask, nside).all(axis=-1))


def mask_in_frame(mask: Array, nside: int, frame: Frame) -> Array:
    """A Galactic mask on a grid in `frame` that is no coarser, judged at the cells' centres."""
    if frame == "galactic":
        return mask_at(mask, nside)
    kept: Array = mask[cells_under(nside, frame, nside_of(mask), "galactic")]
    return kept


def variance_at(variance: Array, nside: int, frame: Frame = "galactic") -> Array:
    """Per-pixel variances `(field, cell)` of white noise on a Galactic grid of the same depth.

    The mean of k independent pixels has 1/k of their mean variance. A rotation mixes Q and U,
    whose covariance is not known here, so each then takes the mean of the two variances.
    """
    own = nside_of(variance)
    if frame != "galactic":
        variance = variance[:, cells_under(own, "galactic", own, frame)]
        if len(variance) > 1:
            variance[-2:] = variance[-2:].mean(axis=0)
    return average_to(variance, nside) * (nside / own) ** 2
