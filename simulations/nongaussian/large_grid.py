"""The Gauss-Legendre grid at an lmax where its tables would not fit in memory."""

from functools import lru_cache
from typing import Any

import numpy as np
import scipy
from scipy.special import roots_legendre

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.harmonics import from_healpy, to_healpy
from cmbforge.simulations.nongaussian.grid import MAX_TABLE_LMAX, gauss_legendre_grid
from cmbforge.simulations.nongaussian.trimmed_grid import TrimmedGrid

_POINTS_PER_BATCH = 2**20
_POINTS_AT_ONCE = 2**23


class LargeGrid:
    """The interface of `TrimmedGrid` on ducc0's transforms, one map at a time."""

    def __init__(self, lmax: int, degree: int) -> None:
        self._lmax = lmax
        self._shape = (degree // 2 + 1, scipy.fft.next_fast_len(degree + 1, real=True))
        ring_weights = roots_legendre(self._shape[0])[1] * 2 * np.pi / self._shape[1]
        self.weights = np.repeat(ring_weights.astype(np.float32), self._shape[1])

    def synthesise(self, coefficients: Array) -> Array:
        """Maps `(batch, point)` from coefficients `(mode, batch)`."""
        from ducc0.sht import synthesis_2d

        maps = np.empty((coefficients.shape[1], 1, *self._shape), np.float32)
        for column, out in zip(coefficients.T, maps, strict=True):
            synthesis_2d(alm=to_healpy(column[None]), map=out, **self._settings())
        return maps.reshape(len(maps), -1)

    def analyse(self, maps: Array) -> Array:
        """Coefficients `(mode, batch)` of maps `(batch, point)`, by quadrature."""
        from ducc0.sht import adjoint_synthesis_2d

        weighted = ((column * self.weights).reshape(1, *self._shape) for column in maps)
        alms = (adjoint_synthesis_2d(map=image, **self._settings()) for image in weighted)
        return np.stack([from_healpy(alm[0]) for alm in alms], axis=1)

    def _settings(self) -> dict[str, Any]:
        return {"spin": 0, "lmax": self._lmax, "geometry": "GL"}


@lru_cache(maxsize=2)
def product_grid(lmax: int, degree: int) -> TrimmedGrid | LargeGrid:
    """The faster grid that fits in memory, for ℓ ≤ `lmax` and exact up to a total `degree`."""
    if lmax > MAX_TABLE_LMAX:
        return LargeGrid(lmax, degree)
    return TrimmedGrid(gauss_legendre_grid(lmax, degree))


def square(grid: TrimmedGrid | LargeGrid, coefficients: Array) -> Array:
    """The coefficients of the squared maps, from and to `(mode, batch)`."""
    size, parts = max(1, _POINTS_AT_ONCE // len(grid.weights)), []
    for start in range(0, coefficients.shape[1], size):
        maps = grid.synthesise(coefficients[:, start : start + size])
        parts.append(grid.analyse(np.square(maps, out=maps)))
    return np.concatenate(parts, axis=1) if len(parts) > 1 else parts[0]


def batches(count: int, points_per_sample: int) -> list[slice]:
    """Runs of samples whose maps stay in the processor's cache."""
    size = max(1, _POINTS_PER_BATCH // points_per_sample)
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
