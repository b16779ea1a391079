"""Spherical harmonic synthesis on HEALPix, and its transpose, for batches of maps.

Where its tables fit in memory, `batched_transform` does many maps at once; otherwise, and for a few
maps, ducc0 does one at a time. The choice rests on the input's shape and type alone, so the same
input always gives the same bits, on one thread. The tables of the last few shapes stay in memory:
about 1.3 GB at the very most.
"""

from collections.abc import Iterator
from functools import cache, lru_cache
from typing import Any

import numpy as np

from cmbforge.simulations.conventions import Array, cell_count, lmax_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import from_healpy, to_healpy
from cmbforge.simulations.sphere import batched_transform
from cmbforge.simulations.sphere.legendre import LMAX_OF_RECURRENCE
from cmbforge.simulations.sphere.memory import reuse_freed_memory
from cmbforge.simulations.sphere.rings import (
    Rings,
    check_nside,
    checked_nside_of,
    ring_numbers,
    spin_groups,
)
from cmbforge.simulations.sphere.transform_tables import TransformTables, build_tables, table_bytes

COLUMNS_PER_BATCH = 32
SMALL_MAP_CELLS, SMALL_MAP_COLUMNS = cell_count(16), 128
LARGEST_BATCHED_NSIDE = 256
SMALL_TABLE_BYTES = 64e6
LARGE_TABLE_BYTES = 600e6
FEWEST_MAPS_FOR_TABLES = 4

_small_tables = lru_cache(maxsize=8)(build_tables)
_large_tables = lru_cache(maxsize=1)(build_tables)


def synthesise(coefficients: Array, nside: int) -> Array:
    """Maps `(sample, field, cell)` of T, QU or TQU from `(sample, field, mode)` of T, EB or TEB.

    The field is sampled at the centres of the cells, with healpy's signs and no pixel window. Any
    lmax will do: modes that the grid cannot resolve alias. E and B are ignored below ℓ = 2.
    float32 stays float32, and float64 stays float64.
    """
    check_nside(nside)
    coefficients = _as_batch(coefficients, "coefficients")
    count, field_count, mode_count = coefficients.shape
    lmax = lmax_of(coefficients)
    if mode_count == 0 or mode_count != (lmax + 1) ** 2:
        raise InputError(f"There are {mode_count} modes a field: give (lmax + 1)² of them.")
    maps = np.empty((count, field_count, cell_count(nside)), coefficients.dtype)
    if tables := _affordable_tables(nside, lmax, maps):
        with _thread_pools().limit(limits=1, user_api="blas"):
            for batch in _batches(maps):
                batched_transform.synthesise(tables, coefficients[batch], maps[batch], np)
    else:
        _synthesise_with_ducc(coefficients, maps, nside, lmax)
    return maps


def adjoint(maps: Array, lmax: int) -> Array:
    """The exact transpose of `synthesise`: `(sample, field, cell)` to `(sample, field, mode)`.

    Times 4π / cells it is only roughly the inverse; `analyse` gives the best-fitting coefficients.
    """
    maps = _as_batch(maps, "maps")
    count, field_count, cells = maps.shape
    nside = checked_nside_of(cells)
    if lmax < 0:
        raise InputError(f"lmax is {lmax}: choose 0 or more.")
    coefficients = np.zeros((count, field_count, (lmax + 1) ** 2), maps.dtype)
    if tables := _affordable_tables(nside, lmax, maps):
        with _thread_pools().limit(limits=1, user_api="blas"):
            for batch in _batches(maps):
                batched_transform.adjoint(tables, maps[batch], coefficients[batch], np)
    else:
        _adjoint_with_ducc(maps, coefficients, nside, lmax)
    return coefficients


def _as_batch(values: Array, name: str) -> Array:
    values = np.asarray(values)
    if values.ndim != 3 or np.iscomplexobj(values):
        raise InputError(
            f"The {name} are {values.dtype} of shape {values.shape}: give a real array with three "
            "axes, the samples first and the fields second."
        )
    return values.astype(np.result_type(values, np.float32), copy=False)


def _affordable_tables(nside: int, lmax: int, maps: Array) -> TransformTables | None:
    count, field_count, _ = maps.shape
    if count < FEWEST_MAPS_FOR_TABLES or nside > LARGEST_BATCHED_NSIDE or lmax > LMAX_OF_RECURRENCE:
        return None
    reuse_freed_memory()
    size = table_bytes(nside, lmax, field_count, maps.dtype)
    if size <= SMALL_TABLE_BYTES:
        return _small_tables(nside, lmax, field_count, maps.dtype)
    if size <= LARGE_TABLE_BYTES:
        return _large_tables(nside, lmax, field_count, maps.dtype)
    return None


@cache
def _thread_pools() -> Any:
    """The means to hold BLAS to one thread: how it shares out a product changes the last bits."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def _batches(maps: Array) -> Iterator[slice]:
    count, field_count, cells = maps.shape
    columns = SMALL_MAP_COLUMNS if cells <= SMALL_MAP_CELLS else COLUMNS_PER_BATCH
    size = columns // min(field_count, 2)
    return (slice(start, start + size) for start in range(0, count, size))


def _synthesise_with_ducc(coefficients: Array, maps: Array, nside: int, lmax: int) -> None:
    from ducc0.sht import synthesis

    for fields in spin_groups(maps.shape[1]):
        spin = 2 * (fields.stop - fields.start - 1)
        if lmax < spin:
            maps[:, fields] = 0
            continue
        for source, target in zip(coefficients[:, fields], maps[:, fields], strict=True):
            ring_map = synthesis(
                alm=to_healpy(source), lmax=lmax, spin=spin, **ducc_geometry(nside)
            )
            ring_map.take(ring_numbers(nside), axis=1, out=target, mode="clip")


def _adjoint_with_ducc(maps: Array, coefficients: Array, nside: int, lmax: int) -> None:
    from ducc0.sht import adjoint_synthesis

    for fields in spin_groups(maps.shape[1]):
        spin = 2 * (fields.stop - fields.start - 1)
        if lmax < spin:
            continue
        for source, target in zip(maps[:, fields], coefficients[:, fields], strict=True):
            ring_map = np.empty(source.shape, source.dtype)
            ring_map[:, ring_numbers(nside)] = source
            alm = adjoint_synthesis(map=ring_map, lmax=lmax, spin=spin, **ducc_geometry(nside))
            target[:] = from_healpy(alm)


@lru_cache(maxsize=2)
def ducc_geometry(nside: int) -> dict[str, Any]:
    """The rings as the keywords of ducc0's transforms, each `(ring,)`."""
    rings = Rings.of(nside)
    return {
        "theta": rings.colatitude,
        "nphi": rings.length.astype(np.uint64),
        "phi0": rings.first_longitude,
        "ringstart": rings.first_cell.astype(np.uint64),
    }
