"""The tables with which `matrix_transform` turns a harmonic transform into matrix products.

A map is the sum of a part that is even across the equator and a part that is odd, so the tables
cover the northern rings only. They also leave out the orders that vanish towards the pole.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.legendre import LMAX_OF_RECURRENCE, polarisation_profiles, wigner_d
from cmbforge.simulations.rings import Rings, spin_groups

ORDERS_PER_BAND = 16


@dataclass(frozen=True)
class Band:
    """Neighbouring orders m, whose sums over ℓ are one batched product."""

    orders: slice
    rings: slice
    slots: slice
    legendre: Array  # (order, 1, parity, ring, term)


@dataclass(frozen=True)
class SpinTables:
    """The step between the coefficients of T, or of E and B, and waves on rings.

    The bands read coefficients from slots, laid out as (order, part, parity, term, field).
    """

    fields: slice
    bands: tuple[Band, ...]
    sources: Array  # (slot,): the index of its coefficient in the flattened (field, mode)
    signs: Array  # (slot, 1): zero for padding
    slots: Array  # (copy, field × mode): where each coefficient went
    slot_signs: Array  # (copy, field × mode, 1)


@dataclass(frozen=True)
class RingGroup:
    """Rings whose cells have the same longitudes."""

    rings: slice
    cells: slice
    waves: Array  # (cell of one ring, 2 m + part)


@dataclass(frozen=True)
class Tables:
    lmax: int
    spins: tuple[SpinTables, ...]
    groups: tuple[RingGroup, ...]
    cells: Array  # (hemisphere, northern cell): NESTED numbers; the equator is in both
    positions: Array  # (cell,): where each NESTED cell is in the flattened `cells`
    southern: Array  # (northern cell, 1): 0 on the equator, else 1


def build_tables(nside: int, lmax: int, field_count: int, dtype: DTypeLike) -> Tables:
    """Their size grows as nside × lmax²: 2 GB for float32 TQU at nside 256 and lmax 767."""
    if not 0 <= lmax <= LMAX_OF_RECURRENCE:
        raise InputError(f"lmax is {lmax}: choose one from 0 to {LMAX_OF_RECURRENCE}.")
    rings = Rings.of(nside)
    grouped = [[ring] for ring in range(nside - 1)]
    grouped += [list(range(first, 2 * nside, 2)) for first in (nside - 1, nside)]
    colatitude = rings.colatitude[np.concatenate(grouped)]
    reach = _orders_in_reach(colatitude, lmax, dtype)

    groups, north, south = [], [], []
    ring_count = cells_so_far = 0
    for members in grouped:
        north.append(np.stack([rings.cells(ring) for ring in members], axis=1).ravel())
        south.append(np.stack([rings.cells(-1 - ring) for ring in members], axis=1).ravel())
        own_rings = slice(ring_count, ring_count + len(members))
        own_cells = slice(cells_so_far, cells_so_far + len(north[-1]))
        waves = rings.waves(members[0], reach[own_rings].max()).astype(dtype)
        groups.append(RingGroup(own_rings, own_cells, waves))
        ring_count, cells_so_far = own_rings.stop, own_cells.stop

    cells = np.stack([np.concatenate(north), np.concatenate(south)])
    positions = np.empty(cell_count(nside), np.int64)
    positions[cells[1]] = cells_so_far + np.arange(cells_so_far)
    positions[cells[0]] = np.arange(cells_so_far)
    southern = (cells[0] != cells[1]).astype(dtype)[:, None]
    spins = [_spin_tables(own, lmax, colatitude, reach, dtype) for own in spin_groups(field_count)]
    return Tables(lmax, tuple(spins), tuple(groups), cells, positions, southern)


def _orders_in_reach(colatitude: Array, lmax: int, dtype: DTypeLike) -> Array:
    """How many orders are above rounding on each ring.

    Past the turning point m = ℓ sin θ, a harmonic dies away like an Airy function.
    """
    turning_point = (lmax + 0.5) * np.sin(colatitude)
    e_folds = -np.log(float(np.finfo(np.dtype(dtype).name).eps))
    reach = turning_point + np.cbrt(e_folds**2 * turning_point) + 6
    return np.asarray(np.minimum(reach.astype(int), lmax + 1))


def _spin_tables(
    fields: slice, lmax: int, colatitude: Array, reach: Array, dtype: DTypeLike
) -> SpinTables:
    field_count = fields.stop - fields.start
    terms_of = _temperature_terms if field_count == 1 else _polarisation_terms
    bands, all_sources, all_signs = [], [], []
    slot_count = 0
    for first in range(0, lmax + 1, ORDERS_PER_BAND):
        orders = np.arange(first, min(first + ORDERS_PER_BAND, lmax + 1))
        rings = slice(int(np.argmax(reach > first)), len(colatitude))
        legendre, sources, signs = terms_of(orders, lmax, colatitude[rings])
        legendre[np.abs(legendre) < 1e-20] = 0  # subnormal numbers are slow to multiply
        legendre = np.ascontiguousarray(legendre.swapaxes(-1, -2)[:, None], dtype)
        slots = slice(slot_count, slot_count + sources.size)
        bands.append(Band(slice(first, first + len(orders)), rings, slots, legendre))
        all_sources.append(np.where(signs == 0, 0, sources).ravel())
        all_signs.append(signs.ravel())
        slot_count = slots.stop
    sources, signs = np.concatenate(all_sources), np.concatenate(all_signs).astype(dtype)[:, None]

    # T is read once. E and B are read twice: for Q and for U.
    filled = np.flatnonzero(signs)
    by_source = filled[np.argsort(sources[filled], kind="stable")].reshape(-1, field_count).T
    copies = np.zeros((field_count, field_count * (lmax + 1) ** 2), np.int64)
    copy_signs = np.zeros((*copies.shape, 1), dtype)
    copies[:, sources[by_source[0]]] = by_source
    copy_signs[:, sources[by_source[0]]] = signs[by_source]
    return SpinTables(fields, tuple(bands), sources, signs, copies, copy_signs)


def _temperature_terms(orders: Array, lmax: int, colatitude: Array) -> tuple[Array, Array, Array]:
    """A band's profiles `(order, parity, term, ring)`, and the source and sign of its slots."""
    terms = range((lmax - orders[0]) // 2 + 1)
    m, part, parity, term, _ = np.ix_(orders, range(2), range(2), terms, range(1))
    ell = m + parity + 2 * term
    rows = np.minimum(ell, lmax)[:, 0, :, :, 0] - orders[0]
    profiles = wigner_d(orders, 0, lmax, colatitude)[np.arange(len(orders))[:, None, None], rows]
    return profiles, ell * (ell + 1) + m * (1 - 2 * part), (ell <= lmax) & (m >= part)


def _polarisation_terms(orders: Array, lmax: int, colatitude: Array) -> tuple[Array, Array, Array]:
    """As for temperature. Each ℓ adds to one parity through W, and to the other through X."""
    ells = range(orders[0], lmax + 1)
    m, part, parity, ell, field = np.ix_(orders, range(2), range(2), ells, range(2))
    crossed = (ell + m + parity) % 2
    direct_profile, crossed_profile = polarisation_profiles(orders, lmax, colatitude)
    profiles = np.where(crossed[:, 0], crossed_profile[:, None], direct_profile[:, None])
    # X comes with a factor ±i, and swaps E with B.
    source_field, source_part = field ^ crossed, part ^ crossed
    sources = source_field * (lmax + 1) ** 2 + ell * (ell + 1) + m * (1 - 2 * source_part)
    signs = np.where(crossed & (field == part), -1, 1)
    return profiles, sources, signs * ((ell >= np.maximum(m, 2)) & (m >= source_part))
