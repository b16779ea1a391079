"""The harmonic transform as batched matrix products, for numpy and torch alike.

Synthesis sums over ℓ at each order m, which gives the waves on each ring, and then sums the waves
at each cell. The batch is the last axis throughout, so both sums are large matrix products and
every reordering moves whole rows. `xp` is the array library, and the tables must be its arrays.
"""

from types import ModuleType
from typing import Any

import numpy as np

from cmbforge.simulations.transform_tables import RingGroup, SpinTables, Tables

Tensor = Any  # an array of `xp`


def synthesise(tables: Tables, coefficients: Tensor, xp: ModuleType) -> Tensor:
    """`(sample, field, mode)` to NESTED `(sample, field, cell)`."""
    count, field_count, _ = coefficients.shape
    maps = _empty((count, field_count, len(tables.positions)), coefficients, xp)
    for spin in tables.spins if count else ():
        columns = _batch_last(coefficients[:, spin.fields].reshape(count, -1), xp)
        cells = _waves_to_cells(tables, _modes_to_waves(tables, spin, columns, xp), xp)
        maps[:, spin.fields] = cells.reshape(len(cells), -1, count).swapaxes(0, 2)
    return maps


def adjoint(tables: Tables, maps: Tensor, xp: ModuleType) -> Tensor:
    """The transpose of `synthesise`."""
    count, field_count, cell_count = maps.shape
    mode_count = (tables.lmax + 1) ** 2
    coefficients = _empty((count, field_count, mode_count), maps, xp)
    for spin in tables.spins if count else ():
        cells = _batch_last(maps[:, spin.fields].swapaxes(0, 1).reshape(-1, cell_count), xp)
        columns = _waves_to_modes(spin, _cells_to_waves(tables, cells, xp), count, xp)
        coefficients[:, spin.fields] = columns.T.reshape(count, -1, mode_count)
    return coefficients


def _modes_to_waves(tables: Tables, spin: SpinTables, columns: Tensor, xp: ModuleType) -> Tensor:
    """`(field × mode, sample)` to `(order, part, parity, ring, field × sample)`."""
    width = (spin.fields.stop - spin.fields.start) * columns.shape[1]
    waves = _empty(_wave_shape(tables, width), columns, xp)
    for band in spin.bands:
        terms = _rows(columns, spin.sources[band.slots])
        terms *= spin.signs[band.slots]
        terms = terms.reshape(len(band.legendre), 2, 2, -1, width)
        waves[band.orders, :, :, : band.rings.start] = 0
        _multiply(band.legendre, terms, waves[band.orders, :, :, band.rings], xp)
    return waves


def _waves_to_modes(spin: SpinTables, waves: Tensor, count: int, xp: ModuleType) -> Tensor:
    slots = _empty((len(spin.sources), count), waves, xp)
    for band in spin.bands:
        terms = slots[band.slots].reshape(len(band.legendre), 2, 2, -1, waves.shape[-1])
        _multiply(band.legendre.mT, waves[band.orders, :, :, band.rings], terms, xp)
    copies = _rows(slots, spin.slots.reshape(-1)).reshape(*spin.slots.shape, count)
    copies *= spin.slot_signs
    return sum(copies[1:], copies[0])


def _waves_to_cells(tables: Tables, waves: Tensor, xp: ModuleType) -> Tensor:
    """`(order, part, parity, ring, column)` to NESTED `(cell, column)`."""
    width = waves.shape[-1]
    halves = _empty((*tables.cells.shape, width), waves, xp)
    for group in tables.groups:
        target = halves[:, group.cells].reshape(2, len(group.waves), -1)
        _multiply(group.waves, _waves_on(group, waves), target, xp)
    _sum_and_difference(halves)
    return _rows(halves.reshape(-1, width), tables.positions)


def _cells_to_waves(tables: Tables, cells: Tensor, xp: ModuleType) -> Tensor:
    width = cells.shape[-1]
    halves = _rows(cells, tables.cells.reshape(-1)).reshape(2, -1, width)
    halves[1] *= tables.southern
    _sum_and_difference(halves)
    waves = _empty(_wave_shape(tables, width), cells, xp)
    for group in tables.groups:
        source = halves[:, group.cells].reshape(2, len(group.waves), -1)
        waves[group.waves.shape[1] // 2 :, :, :, group.rings] = 0
        _multiply(group.waves.T, source, _waves_on(group, waves), xp)
    return waves


def _wave_shape(tables: Tables, width: int) -> tuple[int, ...]:
    return tables.lmax + 1, 2, 2, tables.groups[-1].rings.stop, width


def _waves_on(group: RingGroup, waves: Tensor) -> Tensor:
    """A view of the waves that reach these rings, `(parity, 2 m + part, ring × column)`."""
    width = waves.shape[-1]
    columns = slice(group.rings.start * width, group.rings.stop * width)
    return waves.reshape(2 * len(waves), 2, -1)[: group.waves.shape[1], :, columns].swapaxes(0, 1)


def _sum_and_difference(halves: Tensor) -> None:
    """Even and odd parts to north and south, in place. It is its own transpose."""
    difference = halves[0] - halves[1]
    halves[0] += halves[1]
    halves[1] = difference


def _empty(shape: tuple[int, ...], like: Tensor, xp: ModuleType) -> Tensor:
    return xp.empty(shape, dtype=like.dtype, device=like.device)


def _batch_last(matrix: Tensor, xp: ModuleType) -> Tensor:
    transposed = _empty(tuple(matrix.shape[::-1]), matrix, xp)
    transposed[:] = matrix.T
    return transposed


def _rows(matrix: Tensor, index: Tensor) -> Tensor:
    """`matrix[index]`, by each library's faster route."""
    if isinstance(matrix, np.ndarray):
        return matrix.take(index, axis=0)
    return matrix.index_select(0, index)


def _multiply(left: Tensor, right: Tensor, target: Tensor, xp: ModuleType) -> None:
    """Only numpy can write a batched product straight into a strided view."""
    if xp is np:
        np.matmul(left, right, out=target)
    else:
        target[:] = left @ right
