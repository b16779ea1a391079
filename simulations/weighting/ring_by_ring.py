"""A `KeptSky` on ducc0, one map at a time, for grids whose tables would not fit in memory."""

import numpy as np

from cmbforge.simulations.conventions import Array, multipoles, nside_of
from cmbforge.simulations.harmonics import from_healpy, to_healpy
from cmbforge.simulations.sphere.rings import Rings, ring_numbers, spin_groups
from cmbforge.simulations.sphere.transform import ducc_geometry


class RingByRing:
    """It visits only the rings on which `mask` keeps a cell."""

    def __init__(self, mask: Array, lmax: int, field_count: int) -> None:
        nside = nside_of(mask)
        self.lmax, self.field_count, self.multipoles = lmax, field_count, multipoles(lmax)
        self._nested = np.argsort(ring_numbers(nside))
        kept = np.logical_or.reduceat(mask[self._nested], Rings.of(nside).first_cell)
        self._geometry = {name: each[kept] for name, each in ducc_geometry(nside).items()}

    def pack(self, coefficients: Array) -> Array:
        """As `KeptSky.pack`."""
        return coefficients.swapaxes(0, 2)[:, None].copy()

    def unpack(self, packed: Array) -> Array:
        """As `KeptSky.unpack`."""
        return packed[:, 0].swapaxes(0, 2)

    def project(self, maps: Array) -> Array:
        """As `KeptSky.project`."""
        modes = np.empty((*maps.shape[:2], len(self.multipoles)), np.float32)
        for sample, rows in self._groups(*maps.shape[:2]):
            modes[sample, rows] = self._adjoint(maps[sample, rows].take(self._nested, axis=1))
        return self.pack(modes)

    def arrange(self, weights: Array) -> Array:
        """In RING order."""
        return weights.take(self._nested, axis=1).astype(np.float32)

    def couple(self, packed: Array, weights: Array) -> Array:
        """As `KeptSky.couple`."""
        from ducc0.sht import synthesis

        modes = self.unpack(packed)
        for sample, rows in self._groups(*modes.shape[:2]):
            values, alm = np.zeros_like(weights[rows]), to_healpy(modes[sample, rows])
            synthesis(alm=alm, map=values, lmax=self.lmax, spin=2 * len(alm) - 2, **self._geometry)
            modes[sample, rows] = self._adjoint(values * weights[rows])
        return packed

    def _adjoint(self, values: Array) -> Array:
        from ducc0.sht import adjoint_synthesis

        spin = 2 * len(values) - 2
        alm = adjoint_synthesis(map=values, lmax=self.lmax, spin=spin, **self._geometry)
        return from_healpy(alm)

    def _groups(self, count: int, rows: int) -> list[tuple[int, slice]]:
        """Each sample's rows that transform together."""
        return [
            (sample, slice(first + fields.start, first + fields.stop))
            for sample in range(count)
            for first in range(0, rows, self.field_count)
            for fields in spin_groups(self.field_count)
        ]
