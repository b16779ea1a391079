"""Flat images wrapped on to the sphere (Krachmalnicoff & Tomasi 2019, section 5.1)."""

from functools import lru_cache
from typing import Literal

import numpy as np
import scipy

from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.sphere import lazy_healpy as hp
from cmbforge.simulations.sphere.masks import directions

Position = Literal["random", "equator", "pole"]

POINTS_AT_ONCE = 2**15  # so that each step's arrays stay in the cache
FINEST_NSIDE = 256  # to which a coarser map's cells are subdivided for a detailed image
WIDEST_STEP = 1.5  # image pixels between two points on the sphere: any more would skip pixels


def draw_rotations(count: int, position: Position, *, rng: np.random.Generator) -> Array:
    """`(count, 3, 3)`: the rows are an image's centre, its left and its top, as directions.

    `random` is uniform over all rotations. The others fix the centre's latitude at 0° or 90°.
    """
    longitude, roll = rng.uniform(0, 2 * np.pi, (2, count))
    lowest, highest = {"random": (-1, 1), "equator": (0, 0), "pole": (1, 1)}[position]
    angles = longitude, -np.arcsin(rng.uniform(lowest, highest, count)), roll
    rotations = scipy.spatial.transform.Rotation.from_euler("ZYX", np.transpose(angles))
    matrices: Array = rotations.as_matrix().mT
    return matrices


def project(images: Array, rotations: Array, extents: Array, nside: int) -> Array:
    """Images `(sample, row, column)` as maps `(sample, cell)`, zero outside the image.

    An image is linear in latitude and longitude about its centre, over `extents`, `(sample, 2)`:
    its height and width in radians. It reads the right way round from inside the sphere. Each cell
    looks up its own place in the image, by bilinear interpolation, so none is left out.
    """
    fine = nside
    pixel_size = np.min(extents / images.shape[1:])
    while fine < FINEST_NSIDE and hp.nside2resol(fine) > WIDEST_STEP * pixel_size:
        fine *= 2
    maps = np.empty((len(images), cell_count(nside)), np.float32)
    at_once = max(1, POINTS_AT_ONCE // cell_count(fine))
    for start in range(0, len(images), at_once):
        batch = slice(start, start + at_once)
        values = _sample(images[batch], rotations[batch], extents[batch], fine)
        maps[batch] = values.reshape(*maps[batch].shape, -1).mean(axis=-1)
    return maps


def _sample(images: Array, rotations: Array, extents: Array, nside: int) -> Array:
    count, height, width = images.shape
    ahead, left, up = np.moveaxis(rotations.astype(np.float32) @ _directions(nside), 1, 0)
    scale = ((height, width) / extents).astype(np.float32)
    # In a frame of zeros, one pixel wide above and to the left and two below and to the right.
    rows = ((height + 1) / 2 - np.arcsin(up.clip(-1, 1)) * scale[:, :1]).clip(0, height + 1)
    columns = ((width + 1) / 2 - np.arctan2(left, ahead) * scale[:, 1:]).clip(0, width + 1)
    framed = np.zeros((count, height + 3, width + 3), np.float32)
    framed[:, 1:-2, 1:-2] = images

    top, first = np.floor(rows), np.floor(columns)
    down, across = rows - top, columns - first
    stride = width + 3
    index = (top * stride + first).astype(np.intp) + framed[0].size * np.arange(count)[:, None]
    a, b, c, d = (framed.ravel()[step:].take(index) for step in (0, 1, stride, stride + 1))
    upper, lower = a + across * (b - a), c + across * (d - c)
    values: Array = upper + down * (lower - upper)
    return values


@lru_cache(maxsize=2)
def _directions(nside: int) -> Array:
    return directions(nside).astype(np.float32)
