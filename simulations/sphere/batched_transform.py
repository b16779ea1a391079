"""The harmonic transform of many maps at once, for numpy and torch alike.

Synthesis sums over ℓ at each order m, which gives the waves on each ring, and `ring_sums` adds
those up at each cell. The samples lie on the last axis throughout, so the sums are matrix products
and every reordering moves whole rows.

`xp` is the array library, and the tables must hold its arrays. A column is one field of one sample.
"""

from collections.abc import Iterator
from types import ModuleType

import numpy as np

from cmbforge.simulations.sphere.ring_sums import (
    Tensor,
    multiply_into,
    values_to_waves,
    waves_to_values,
)
from cmbforge.simulations.sphere.transform_tables import SpinTables, TransformTables

ROWS_IN_CACHE = 1008  # not a power of two, whose strides would crowd one cache set


def synthesise(tables: TransformTables, coefficients: Tensor, maps: Tensor, xp: ModuleType) -> None:
    """Fill NESTED `maps`, `(sample, field, cell)`, from `(sample, field, mode)`."""
    for spin in tables.spins:
        waves = _modes_to_waves(tables, spin, _samples_last(coefficients[:, spin.fields], xp), xp)
        cells = _waves_to_cells(tables, waves, xp)
        for block in _blocks(len(tables.positions), maps):
            _samples_first(_rows(cells, tables.positions[block], xp), maps[:, spin.fields, block])


def adjoint(tables: TransformTables, maps: Tensor, coefficients: Tensor, xp: ModuleType) -> None:
    """Fill `coefficients` with the transpose of `synthesise`."""
    for spin in tables.spins:
        cells = _samples_last(maps[:, spin.fields], xp).reshape(maps.shape[-1], -1)
        slots = _waves_to_slots(spin, _cells_to_waves(tables, cells, xp), len(maps), xp)
        for block in _blocks(coefficients.shape[-1], maps):
            copies = _rows(slots, spin.copies[:, block], xp)
            copies *= spin.copy_signs[:, block]
            _samples_first(sum(copies[1:], copies[0]), coefficients[:, spin.fields, block])


def _modes_to_waves(
    tables: TransformTables, spin: SpinTables, modes: Tensor, xp: ModuleType
) -> Tensor:
    """`(mode, field, sample)` to `(order, parity, ring, part × column)`."""
    _, field_count, count = modes.shape
    waves = _empty_waves(tables, field_count * count, modes, xp)
    for band in spin.bands:
        terms = _rows(modes.reshape(-1, count), spin.sources[band.slots], xp)
        terms *= spin.signs[band.slots]
        terms = terms.reshape(*band.profiles.shape[:3], -1)
        waves[band.orders, :, : band.rings.start] = 0
        multiply_into(waves[band.orders, :, band.rings], band.profiles.mT, terms, xp)
    return waves


def _waves_to_slots(spin: SpinTables, waves: Tensor, count: int, xp: ModuleType) -> Tensor:
    slots = _empty((len(spin.sources), count), waves, xp)
    for band in spin.bands:
        terms = slots[band.slots].reshape(*band.profiles.shape[:3], -1)
        xp.matmul(band.profiles, waves[band.orders, :, band.rings], out=terms)
    return slots


def _waves_to_cells(tables: TransformTables, waves: Tensor, xp: ModuleType) -> Tensor:
    """Waves to `(hemisphere × northern cell, column)`."""
    by_ring = _by_ring(waves, xp)
    columns = by_ring.shape[-1]
    cells = _empty((*tables.cells.shape, columns), waves, xp)
    for group in tables.groups:
        even, odd = waves_to_values(group, by_ring[:, group.rings], xp).reshape(2, -1, columns)
        xp.add(even, odd, out=cells[0, group.cells])
        xp.subtract(even, odd, out=cells[1, group.cells])
    return cells.reshape(-1, columns)


def _cells_to_waves(tables: TransformTables, cells: Tensor, xp: ModuleType) -> Tensor:
    """NESTED `(cell, column)` to waves."""
    columns = cells.shape[-1]
    waves = _empty_waves(tables, columns, cells, xp)
    by_ring = _by_ring(waves, xp)
    for group in tables.groups:
        values = _rows(cells, tables.cells[:, group.cells], xp)
        if group.rings.stop == 2 * tables.nside:
            values[1, -group.length :] = 0  # the equator counts once
        odd = values[0] - values[1]
        values[0] += values[1]
        values[1] = odd
        values = values.reshape(2, -1, group.length, columns)
        values_to_waves(group, values, by_ring[:, group.rings], xp)
    return waves


def _by_ring(waves: Tensor, xp: ModuleType) -> Tensor:
    """A view as `(parity, ring, part, order, column)`."""
    return xp.moveaxis(waves.reshape(*waves.shape[:3], 2, -1), 0, 3)


def _empty(shape: tuple[int, ...], like: Tensor, xp: ModuleType) -> Tensor:
    return xp.empty(shape, dtype=like.dtype, device=like.device)


def _empty_waves(tables: TransformTables, columns: int, like: Tensor, xp: ModuleType) -> Tensor:
    """A spare ring keeps the stride between orders from being a power of two."""
    return _empty((tables.lmax + 1, 2, 2 * tables.nside + 1, 2 * columns), like, xp)[:, :, :-1]


def _rows(matrix: Tensor, index: Tensor, xp: ModuleType) -> Tensor:
    """`matrix[index]`, by each library's faster route."""
    if xp is np:
        return matrix.take(index, axis=0)
    return matrix.index_select(0, index.reshape(-1)).reshape(*index.shape, -1)


def _samples_last(values: Tensor, xp: ModuleType) -> Tensor:
    """`(sample, field, row)` to a contiguous `(row, field, sample)`."""
    transposed = _empty(tuple(values.shape[::-1]), values, xp)
    for block in _blocks(len(transposed), values):
        in_cache = values[..., block].copy() if xp is np else values[..., block].contiguous()
        transposed[block] = in_cache.swapaxes(0, 2)
    return transposed


def _samples_first(rows: Tensor, target: Tensor) -> None:
    target[:] = rows.reshape(target.shape[::-1]).swapaxes(0, 2)


def _blocks(length: int, like: Tensor) -> Iterator[slice]:
    """Runs of rows that can be transposed within the cache. A GPU takes them all at once."""
    size = ROWS_IN_CACHE if str(like.device) == "cpu" else length
    return (slice(start, start + size) for start in range(0, length, size))
