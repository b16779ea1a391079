"""The rings of constant latitude on which HEALPix cells lie (Górski et al. 2005, section 4).

They are in closed form here, since a small job is done in less time than healpy takes to load, and
the layers of `cmbforge.training` run without ducc0.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.errors import InputError


@dataclass(frozen=True)
class Rings:
    """The 4 nside - 1 rings, from north to south. Each attribute is `(ring,)`."""

    nside: int
    colatitude: Array
    first_cell: Array  # in RING order
    length: Array
    first_longitude: Array

    @classmethod
    def of(cls, nside: int) -> Rings:
        """The rings of the grid at `nside`. Angles are in radians."""
        number = np.arange(1, 4 * nside)
        from_pole = np.minimum(number, number[::-1])
        length = 4 * np.minimum(nside, from_pole)
        in_cap = 2 * np.arcsin(from_pole / (np.sqrt(6) * nside))
        in_belt = np.arccos((2 * (2 * nside - from_pole) / (3 * nside)).clip(max=1))
        to_pole = np.where(from_pole < nside, in_cap, in_belt)
        colatitude = np.where(number > 2 * nside, np.pi - to_pole, to_pole)
        is_offset = (from_pole < nside) | ((number - nside) % 2 == 0)
        return cls(nside, colatitude, length.cumsum() - length, length, is_offset * np.pi / length)

    def cells(self, ring: int) -> Array:
        """The NESTED cells of one ring, eastwards."""
        start = self.first_cell[ring]
        return self._nested_cells[start : start + self.length[ring]]

    def waves(self, ring: int, order_count: int) -> Array:
        """What the real and imaginary parts of each order m add to a ring, `(cell, 2 m + part)`.

        These are √2 cos mφ and -√2 sin mφ, or 1 and 0 at m = 0.
        """
        length = self.length[ring]
        longitude = self.first_longitude[ring] + 2 * np.pi * np.arange(length) / length
        phases = np.sqrt(2) * np.exp(-1j * np.outer(longitude, np.arange(order_count)))
        phases[:, 0] = 1
        return np.asarray(phases.view(np.float64))

    @cached_property
    def _nested_cells(self) -> Array:
        """In RING order. The even and odd bits of a NESTED number are x and y within its face."""
        within, bits = np.arange(self.nside**2), range(int(self.nside).bit_length())
        x, y = (sum((within >> (2 * bit + odd) & 1) << bit for bit in bits) for odd in (0, 1))
        row, column = np.divmod(np.arange(12)[:, None], 4)
        ring = (row + 2) * self.nside - x - y - 2
        length = self.length[ring]
        half_steps = (2 * column + (row != 1)) * (length // 4) + x - y
        in_ring_order = self.first_cell[ring] + half_steps // 2 % length
        cells = np.empty(in_ring_order.size, np.int64)
        cells[in_ring_order.ravel()] = np.arange(cells.size)
        return cells


@lru_cache(maxsize=2)
def ring_numbers(nside: int, start: int = 0, stop: int | None = None) -> Array:
    """The RING number of each NESTED cell, or of a run of them, at any nside."""
    from ducc0.healpix import Healpix_Base

    cells = np.arange(start, stop or cell_count(nside))
    return np.asarray(Healpix_Base(nside, "NEST").nest2ring(cells))


def check_nside(nside: int) -> None:
    """Raise InputError unless `nside` is a power of two."""
    if not isinstance(nside, int | np.integer) or nside < 1 or nside & (nside - 1):
        raise InputError(f"nside is {nside!r}, but NESTED maps need a power of two, such as 16.")


def checked_nside_of(cells: int) -> int:
    """The nside of a map with this many cells."""
    nside = 1 << max((cells // 12).bit_length() // 2, 0)
    if cell_count(nside) != cells:
        raise InputError(
            f"A map has {cells} cells: give a HEALPix map, with 12 nside² for a power of two."
        )
    return nside


def spin_groups(field_count: int) -> list[slice]:
    """The fields that transform together: T on its own, and Q with U."""
    groups = {1: [slice(0, 1)], 2: [slice(0, 2)], 3: [slice(0, 1), slice(1, 3)]}
    if field_count not in groups:
        raise InputError(f"There are {field_count} fields: give 1 (T), 2 (QU) or 3 (TQU).")
    return groups[field_count]
