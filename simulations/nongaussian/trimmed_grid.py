"""The Gauss-Legendre grid for numpy alone, without the work that multiplies by zero."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.nongaussian.grid import GaussLegendreGrid, octant_fourier

_NEGLIGIBLE = 1e-7  # of a Legendre function, whose peak is near 1
_ORDERS_IN_BLOCK, _RINGS_IN_BAND = 8, 48
_POINTS_IN_CACHE = 2**18


class _Band(NamedTuple):
    rings: slice
    points: slice
    fourier: Array  # (2, 2, φ, m)


class TrimmedGrid:
    """Coefficients are `(mode, batch)` and maps `(batch, point)`, in float32.

    Each block of orders m keeps only the multipoles and rings that it reaches, and each band of
    rings only the longitudes that its orders need. Products of three maps still integrate exactly.
    """

    def __init__(self, grid: GaussLegendreGrid) -> None:
        self._modes = np.moveaxis(grid.modes, 2, -1).copy()  # (2, 2, m, ℓ, 2)
        self._slots = np.moveaxis(np.arange(grid.modes.size).reshape(self._modes.shape), -1, 2)
        self._slots, self._signs = self._slots.ravel()[grid.slots], grid.signs
        legendre = grid.legendre[:, :, 0]
        orders, latitudes = legendre.shape[2:4]
        sizes = np.abs(legendre).max(axis=(0, 1, 4)) > _NEGLIGIBLE  # (m, θ), from the equator

        self._blocks = []
        for start in range(0, orders, _ORDERS_IN_BLOCK):
            block, rings = slice(start, start + _ORDERS_IN_BLOCK), _end(sizes[start:].any(axis=0))
            self._blocks.append((block, legendre[:, :, block, :rings, : orders - start]))

        self._bands, weights = [], list[Array]()
        for first, last in pairwise([*range(0, latitudes, _RINGS_IN_BAND), latitudes]):
            reached = _end(sizes[:, first:last].any(axis=1))
            longitudes = min(latitudes, -(-latitudes * reached // max(orders - 1, 1)))
            start = sum(map(len, weights))
            weights.append(
                np.tile(grid.weights[first:last] * latitudes / longitudes, 8 * longitudes)
            )
            points = slice(start, start + len(weights[-1]))
            self._bands.append(
                _Band(slice(first, last), points, octant_fourier(longitudes, reached))
            )
        self.weights = np.concatenate(weights)

    def synthesise(self, coefficients: Array) -> Array:
        """Maps `(batch, point)` from coefficients `(mode, batch)`."""
        batch = coefficients.shape[1]
        slots = coefficients.take(self._modes, axis=0).reshape(*self._modes.shape[:4], -1)
        rings, by_map = self._rings(batch)
        for block, table in self._blocks:
            latitudes, multipoles = table.shape[-2:]
            np.matmul(
                slots[:, :, block, :multipoles].mT, table.mT, out=rings[:, :, block, :, :latitudes]
            )
        maps = np.empty((batch, len(self.weights)), np.float32)
        for band, some in self._pieces(batch):
            classes = band.fourier @ by_map[some, ..., : band.fourier.shape[-1], band.rings]
            out = maps[some, band.points].reshape(len(classes), 8, -1, copy=False)
            np.matmul(self._signs, classes.reshape(out.shape), out=out)
        return maps

    def analyse(self, maps: Array) -> Array:
        """Coefficients `(mode, batch)` of maps `(batch, point)`, which it overwrites."""
        rings, by_map = self._rings(len(maps))
        for band, some in self._pieces(len(maps)):
            weighted, (longitudes, orders) = maps[some, band.points], band.fourier.shape[-2:]
            weighted *= self.weights[band.points]
            classes = self._signs @ weighted.reshape(len(weighted), 8, -1)
            classes = classes.reshape(len(weighted), 2, 2, 2, longitudes, -1)
            np.matmul(band.fourier.mT, classes, out=by_map[some, ..., :orders, band.rings])
        slots = np.empty((*self._modes.shape[:4], 2 * len(maps)), np.float32)
        for block, table in self._blocks:
            latitudes, multipoles = table.shape[-2:]
            np.matmul(
                table.mT, rings[:, :, block, :, :latitudes].mT, out=slots[:, :, block, :multipoles]
            )
        coefficients: Array = slots.reshape(-1, len(maps)).take(self._slots, axis=0)
        return coefficients

    def _rings(self, batch: int) -> tuple[Array, Array]:
        """Zeros `(2, 2, m, 2 × batch, θ)`, and a view of them as `(batch, 2, 2, 2, m, θ)`."""
        shape = (*self._modes.shape[:3], 2, batch, self._bands[-1].rings.stop)
        rings = np.zeros(shape, np.float32)
        return rings.reshape(*shape[:3], 2 * batch, -1), rings.transpose(4, 0, 1, 3, 2, 5)

    def _pieces(self, batch: int) -> list[tuple[_Band, slice]]:
        """Each band, a few maps at a time."""
        size = max(1, _POINTS_IN_CACHE // self._bands[0].points.stop)
        starts = range(0, batch, size)
        return [(band, slice(start, start + size)) for band in self._bands for start in starts]


def _end(flags: Array) -> int:
    """One past the last that is true."""
    return int(np.flatnonzero(flags).max(initial=0)) + 1
