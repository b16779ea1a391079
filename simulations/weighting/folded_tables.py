"""The tables that `folded` works from. They cover only the rings and arcs that a mask keeps."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

from cmbforge.simulations.conventions import Array, nside_of
from cmbforge.simulations.sphere.legendre import wigner_steps
from cmbforge.simulations.sphere.ring_sums import Tensor
from cmbforge.simulations.sphere.rings import Rings
from cmbforge.simulations.sphere.transform_tables import FLOOR, ORDERS_PER_BAND, orders_in_reach
from cmbforge.simulations.weighting.spin_lowering import REACH


@dataclass(frozen=True)
class Arc:
    """The stretch of a northern ring's first quarter that has a kept cell among its images."""

    ring: int
    quarter: slice
    images: Array
    """NESTED numbers `(image, cell)`. The bits of an image say: south, half a turn, mirrored."""


@dataclass(frozen=True)
class OrderBand:
    """Neighbouring orders m, whose sums over ℓ are one batched product."""

    orders: slice
    arcs: slice
    slots: slice
    """Laid out as (order, ℓ − m)."""
    profiles: Tensor
    """`(order, parity, term, arc)`, at ℓ = m + 2 term + parity."""


def kept_arcs(mask: Array) -> list[Arc]:
    """From the pole to the equator."""
    rings, arcs = Rings.of(nside_of(mask)), []
    for ring in range(2 * rings.nside):
        length, offset = int(rings.length[ring]), int(rings.first_longitude[ring] > 0)
        along = np.arange(length // 4 + 1 - offset)
        images = np.array(
            [
                rings.cells(row)[(turn + (-along - offset if mirrored else along)) % length]
                for row, turn, mirrored in product((ring, -1 - ring), (0, length // 2), (0, 1))
            ]
        )
        if (kept := np.flatnonzero(mask[images].any(axis=0))).size:
            quarter = slice(int(kept[0]), int(kept[-1]) + 1)
            arcs.append(Arc(ring, quarter, images[:, quarter]))
    return arcs


def order_counts(colatitude: Array, lmax: int) -> Array:
    """How many orders reach each ring, in whole bands."""
    reach = np.minimum(orders_in_reach(colatitude, lmax + REACH, np.dtype(np.float32)), lmax + 1)
    return np.asarray(-(-reach // ORDERS_PER_BAND) * ORDERS_PER_BAND)


def order_bands(colatitude: Array, lmax: int) -> list[OrderBand]:
    """The scalar harmonics on rings at these colatitudes, to ℓ = lmax + `REACH` or beyond."""
    counts, bands, start = order_counts(colatitude, lmax), [], 0
    for first in range(0, counts.max(), ORDERS_PER_BAND):
        orders = np.arange(first, first + ORDERS_PER_BAND)
        arcs = slice(int(np.argmax(counts > first)), len(colatitude))
        terms = (lmax + REACH - first) // 2 + 1
        profiles = np.empty((len(orders), 2, terms, arcs.stop - arcs.start), np.float32)
        for step, profile in enumerate(wigner_steps(orders, 0, 2 * terms, colatitude[arcs])):
            profiles[:, step % 2, step // 2] = profile + FLOOR
        slots = slice(start, start + 2 * terms * len(orders))
        bands.append(OrderBand(slice(first, first + len(orders)), arcs, slots, profiles))
        start = slots.stop
    return bands


def arc_waves(rings: Rings, arcs: list[Arc], lmax: int) -> list[Array]:
    """`Rings.waves` along each arc, `(m mod 2, part, cell, m // 2)`. The belt shares two tables."""
    counts = order_counts(rings.colatitude[: 2 * rings.nside], lmax)

    @cache
    def quarter_ring(ring: int) -> Array:
        count = counts[ring if ring < rings.nside - 1 else -1]
        waves = rings.waves(ring, count)[: rings.length[ring] // 4 + 1]
        by_class = waves.reshape(len(waves), -1, 2, 2).transpose(2, 3, 0, 1)
        return np.ascontiguousarray(by_class, np.float32)

    def like(ring: int) -> int:
        return min(ring, rings.nside - 1 + (ring - rings.nside + 1) % 2)

    return [quarter_ring(like(a.ring))[..., a.quarter, : counts[a.ring] // 2] for a in arcs]


def table_bytes(mask: Array, lmax: int) -> int:
    """Roughly the size of all the tables: 0.6 GB for a whole sky at nside 256 and lmax 767."""
    rings = Rings.of(nside_of(mask))
    kept = [mask[rings.cells(ring)].any() for ring in range(len(rings.length))]
    pairs = np.logical_or(kept, kept[::-1])[: 2 * rings.nside].sum()
    return int(2.1 * pairs * (lmax + 1) ** 2)
