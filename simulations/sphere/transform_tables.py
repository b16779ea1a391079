"""The tables that `batched_transform` works from.

A map is the sum of a part that is even across the equator and a part that is odd, so the tables
cover the northern rings only. They also leave out the orders that vanish towards the pole.
"""

from dataclasses import dataclass

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.legendre import (
    LMAX_OF_RECURRENCE,
    polarisation_profiles,
    wigner_steps,
)
from cmbforge.simulations.sphere.ring_sums import RingGroup, ring_group
from cmbforge.simulations.sphere.rings import Rings, spin_groups

ORDERS_PER_BAND = 16
CELLS_PER_GROUP = 2048
FLOOR = 1e-20  # added to the profiles, because subnormal numbers are slow to multiply


@dataclass(frozen=True)
class LegendreBand:
    """Neighbouring orders m, whose sums over ℓ are one batched product."""

    orders: slice
    rings: slice
    slots: slice
    profiles: Array  # (order, parity, term, ring)


@dataclass(frozen=True)
class SpinTables:
    """The step between the coefficients of T, or of E and B, and waves on rings.

    The bands read their terms from slots, laid out as (order, parity, term, part, field).
    """

    fields: slice
    bands: tuple[LegendreBand, ...]
    sources: Array  # (slot,): the index of its coefficient in the flattened (mode, field)
    signs: Array  # (slot, 1): zero for padding
    copies: Array  # (copy, mode, field): the slots of each coefficient
    copy_signs: Array  # (copy, mode, field, 1)


@dataclass(frozen=True)
class TransformTables:
    """All that both directions need for one nside, lmax, number of fields and precision."""

    nside: int
    lmax: int
    spins: tuple[SpinTables, ...]
    groups: tuple[RingGroup, ...]
    cells: Array  # (hemisphere, northern cell): NESTED numbers, ring by ring from either pole
    positions: Array  # (cell,): where each NESTED cell is in the flattened `cells`


def table_bytes(nside: int, lmax: int, field_count: int, dtype: np.dtype) -> int:
    """Roughly the size of `build_tables`: 1.5 GB for float32 TQU at nside 256 and lmax 767."""
    return int(0.85 * nside * (lmax + 1) ** 2 * field_count * dtype.itemsize)


def build_tables(nside: int, lmax: int, field_count: int, dtype: np.dtype) -> TransformTables:
    """The tables as numpy arrays. An lmax beyond `LMAX_OF_RECURRENCE` raises InputError."""
    if not 0 <= lmax <= LMAX_OF_RECURRENCE:
        raise InputError(f"lmax is {lmax}: choose one from 0 to {LMAX_OF_RECURRENCE}.")
    rings = Rings.of(nside)
    colatitude = rings.colatitude[: 2 * nside]
    reach = orders_in_reach(colatitude, lmax, dtype)
    belt_step = max(CELLS_PER_GROUP // (4 * nside), 1)
    starts = [*range(nside - 1), *range(nside - 1, 2 * nside, belt_step)]
    members = map(slice, starts, [*starts[1:], 2 * nside], strict=True)
    groups = [ring_group(rings, own, int(reach[own].max()), dtype) for own in members]
    spins = [_spin_tables(own, lmax, colatitude, reach, dtype) for own in spin_groups(field_count)]
    pairs = [(rings.cells(ring), rings.cells(-1 - ring)) for ring in range(2 * nside)]
    cells = np.hstack(pairs)
    _, positions = np.unique(cells, return_index=True)
    return TransformTables(nside, lmax, tuple(spins), tuple(groups), cells, positions)


def orders_in_reach(colatitude: Array, lmax: int, dtype: np.dtype) -> Array:
    """How many orders are above rounding on each ring.

    Past the turning point m = ℓ sin θ, a harmonic dies away like an Airy function.
    """
    turning_point = (lmax + 0.5) * np.sin(colatitude)
    e_folds = -np.log(float(np.finfo(dtype).eps))
    reach = turning_point + np.cbrt(e_folds**2 * turning_point) + 6
    return np.asarray(np.minimum(reach.astype(int), lmax + 1))


def _spin_tables(
    fields: slice, lmax: int, colatitude: Array, reach: Array, dtype: np.dtype
) -> SpinTables:
    field_count = fields.stop - fields.start
    terms_of = _temperature_terms if field_count == 1 else _polarisation_terms
    bands, all_sources, all_signs = [], [], []
    slot_count = 0
    for first in range(0, lmax + 1, ORDERS_PER_BAND):
        orders = np.arange(first, min(first + ORDERS_PER_BAND, lmax + 1))
        rings = slice(int(np.argmax(reach > first)), len(colatitude))
        profiles, sources, signs = terms_of(orders, lmax, colatitude[rings], dtype)
        profiles += FLOOR
        slots = slice(slot_count, slot_count + sources.size)
        bands.append(LegendreBand(slice(first, first + len(orders)), rings, slots, profiles))
        all_sources.append(np.where(signs, sources, 0).ravel())
        all_signs.append(signs.reshape(-1, 1).astype(dtype))
        slot_count = slots.stop
    sources, signs = np.concatenate(all_sources), np.concatenate(all_signs)

    # T is read once. E and B are read twice, for Q and for U, which alternate among the slots.
    filled = np.flatnonzero(signs)
    where = filled % field_count, *np.divmod(sources[filled], field_count)
    copies = np.zeros((field_count, (lmax + 1) ** 2, field_count), np.int64)
    copy_signs = np.zeros(copies.shape, dtype)
    copies[where], copy_signs[where] = filled, signs.flat[filled]
    return SpinTables(fields, tuple(bands), sources, signs, copies, copy_signs[..., None])


def _temperature_terms(
    orders: Array, lmax: int, colatitude: Array, dtype: np.dtype
) -> tuple[Array, Array, Array]:
    """A band's profiles, and the sources and signs of its slots. ℓ = m + parity + 2 term."""
    term_count = (lmax - orders[0]) // 2 + 1
    profiles = np.empty((len(orders), 2, term_count, len(colatitude)), dtype)
    for step, profile in enumerate(wigner_steps(orders, 0, 2 * term_count, colatitude)):
        profiles[:, step % 2, step // 2] = profile
    m, parity, term, part = np.ix_(orders, *map(np.arange, (2, term_count, 2)))
    ell = m + parity + 2 * term
    return profiles, ell * (ell + 1) + m * (1 - 2 * part), (ell <= lmax) & (m >= part)


def _polarisation_terms(
    orders: Array, lmax: int, colatitude: Array, dtype: np.dtype
) -> tuple[Array, Array, Array]:
    """Likewise, but each ℓ = m + term adds to one parity through W and to the other through X."""
    term_count = lmax + 1 - orders[0]
    profiles = np.empty((len(orders), 2, term_count, len(colatitude)), dtype)
    for step, pair in enumerate(polarisation_profiles(orders, term_count, colatitude)):
        profiles[:, step % 2, step], profiles[:, 1 - step % 2, step] = pair
    m, parity, term, part, field = np.ix_(orders, *map(np.arange, (2, term_count, 2, 2)))
    ell = m + term
    # X comes with a factor ±i, and swaps E with B.
    crossed = (term + parity) % 2
    source_field, source_part = field ^ crossed, part ^ crossed
    sources = 2 * (ell * (ell + 1) + m * (1 - 2 * source_part)) + source_field
    signs = np.where(crossed & (field == part), -1, 1)
    return profiles, sources, signs * ((ell >= 2) & (ell <= lmax) & (m >= source_part))
