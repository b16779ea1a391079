"""A Gauss-Legendre grid, on which the product of three band-limited maps integrates exactly.

Here the batch is the last axis: coefficients are `(mode, batch)` and maps are `(point, batch)`.
The order of the points is the grid's own affair: maps on it are for multiplying and summing.
"""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import hadamard
from scipy.special import roots_legendre, sph_legendre_p_all

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

MAX_TABLE_LMAX = 512  # the tables grow as ℓ³, and take 0.4 GB here


class GaussLegendreGrid(NamedTuple):
    """Scalar harmonic transforms as three matrix products, for numpy arrays or torch tensors.

    Each real harmonic is even or odd under the sphere's three reflections, as told by the parity
    of ℓ + m, the parity of m, and the sign of m. These eight classes are synthesised on one
    octant, and signed sums of them give all eight octants.

    `GaussLegendreGrid(*map(torch.as_tensor, grid))` is the same grid for torch, with gradients.
    """

    modes: Any  # (2, 2, 2, m, ℓ): the mode in each slot. An empty slot has no Legendre function.
    slots: Any  # (mode,): the inverse of `modes`
    legendre: Any  # (2, 2, 1, m, θ, ℓ)
    fourier: Any  # (2, 2, φ, m)
    signs: Any  # (octant, class)
    weights: Any  # (point,): solid angles, which sum to 4π

    def synthesise[Batch](self, coefficients: Batch) -> Batch:
        """Maps `(point, batch)` from coefficients `(mode, batch)`."""
        source: Any = coefficients
        maps: Batch = self._on_rings(self.legendre @ source[self.modes])
        return maps

    def strips[Batch](self, coefficients: Batch, values: int) -> Iterator[tuple[Batch, Batch]]:
        """The same maps in parts of about so many `values`, each with its points' weights."""
        source: Any = coefficients
        rings = self.legendre @ source[self.modes]
        latitudes, batch = rings.shape[-2:]
        step = max(1, values * latitudes // (len(self.weights) * batch))
        weights = self.weights.reshape(-1, latitudes)
        for strip in (slice(start, start + step) for start in range(0, latitudes, step)):
            yield self._on_rings(rings[..., strip, :]), weights[:, strip].reshape(-1)

    def analyse[Batch](self, maps: Batch) -> Batch:
        """Coefficients `(mode, batch)` of maps `(point, batch)`, by quadrature."""
        source: Any = maps
        latitudes, longitudes = self.legendre.shape[-2], self.fourier.shape[-2]
        classes = (self.signs @ source.reshape(8, -1)).reshape(2, 2, 2, longitudes, -1)
        rings = self.fourier.swapaxes(-1, -2) @ classes
        rings = rings.reshape(*rings.shape[:4], latitudes, -1) * self.weights[:latitudes, None]
        slots = self.legendre.swapaxes(-1, -2) @ rings
        coefficients: Batch = slots.reshape(-1, source.shape[1])[self.slots]
        return coefficients

    def _on_rings(self, rings: Any) -> Any:
        classes = self.fourier @ rings.reshape(*rings.shape[:4], -1)
        return (self.signs @ classes.reshape(8, -1)).reshape(-1, rings.shape[-1])


@lru_cache(maxsize=2)
def gauss_legendre_grid(lmax: int, degree: int | None = None) -> GaussLegendreGrid:
    """The float32 grid for ℓ ≤ `lmax` that is exact up to a total `degree` (default 3 `lmax`)."""
    if lmax > MAX_TABLE_LMAX:
        raise InputError(
            f"The Gauss-Legendre tables for lmax {lmax} are too large: "
            f"use an lmax of at most {MAX_TABLE_LMAX}."
        )
    count = (3 * lmax if degree is None else degree) // 4 + 1  # of θ and of φ, in one octant
    cosines, ring_weights = (values[count:] for values in roots_legendre(2 * count))

    half = np.arange(lmax // 2 + 1)
    either = np.arange(2)
    ell_parity, m_parity, sine, half_m, half_ell = np.ix_(either, either, either, half, half)
    m = 2 * half_m + m_parity
    ell = m + 2 * half_ell + ell_parity
    filled = (ell <= lmax) & ((m > 0) | (sine == 0))
    modes = np.where(filled, ell**2 + ell + (1 - 2 * sine) * m, 0)
    slots = np.empty((lmax + 1) ** 2, np.int64)
    slots[modes[filled]] = np.flatnonzero(filled)

    legendre = np.empty((2, 2, 1, len(half), count, len(half)), np.float32)
    for ring, colatitude in enumerate(np.arccos(cosines)):
        table = sph_legendre_p_all(lmax, lmax, colatitude)[0]
        values = table[ell.clip(max=lmax), m.clip(max=lmax)]
        # Subnormal numbers, from near the poles, would slow the matrix products many times over.
        legendre[..., ring, :] = np.where((ell <= lmax) & (np.abs(values) > 1e-12), values, 0)

    fourier = octant_fourier(count, len(half))
    weights = np.tile(ring_weights * np.pi / (2 * count), 8 * count)
    floats = (array.astype(np.float32) for array in (fourier, hadamard(8), weights))
    return GaussLegendreGrid(modes, slots, legendre, *floats)


def octant_fourier(longitudes: int, orders: int) -> Array:
    """Real Fourier functions on a quarter of a ring, `(parity of m, cosine or sine, φ, m // 2)`."""
    m = 2 * np.arange(orders) + np.arange(2)[:, None, None, None]
    phases = m * (np.arange(longitudes)[:, None] + 0.5) * np.pi / (2 * longitudes)
    fourier = np.concatenate([np.cos(phases), -np.sin(phases)], axis=1)
    fourier *= np.where(m > 0, np.sqrt(2), 1)
    return fourier.astype(np.float32)
