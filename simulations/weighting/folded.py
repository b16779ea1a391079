"""A `KeptSky` made of matrix products alone, for numpy and torch alike.

Three reflections carry each HEALPix ring pair onto itself, and every harmonic is even or odd under
each. So the sphere folds into one octant, with eight classes of harmonics that are summed there
apart. A Hadamard matrix turns those sums into the values at a cell's eight images. Nothing is
reordered between the steps, and no ring is visited that the mask leaves out.
"""

from dataclasses import replace
from itertools import accumulate, pairwise, starmap
from types import ModuleType
from typing import Any

import numpy as np
from scipy.linalg import hadamard

from cmbforge.simulations.conventions import Array, nside_of
from cmbforge.simulations.sphere.ring_sums import Tensor, multiply_into
from cmbforge.simulations.sphere.rings import Rings
from cmbforge.simulations.weighting.folded_tables import (
    OrderBand,
    arc_waves,
    kept_arcs,
    order_bands,
)
from cmbforge.simulations.weighting.spin_lowering import lower, lowering_factors


class FoldedSky:
    """In float32, with tables of the array library `xp` on `device`.

    Waves are `(order, parity, arc, part × row × sample)`.
    """

    def __init__(
        self, mask: Array, lmax: int, field_count: int, xp: ModuleType = np, device: Any = "cpu"
    ) -> None:
        self.lmax, self.field_count, self.xp, self.device = lmax, field_count, xp, device
        rings, arcs = Rings.of(nside_of(mask)), kept_arcs(mask)
        colatitude = rings.colatitude[[arc.ring for arc in arcs]]
        bands = order_bands(colatitude, lmax)
        self._bands = [replace(band, profiles=self._own(band.profiles)) for band in bands]
        self._waves = [self._own(waves) for waves in arc_waves(rings, arcs, lmax)]
        self._hadamard = self._own(hadamard(8, np.float32))

        self._images = np.hstack([arc.images for arc in arcs])
        lengths = [arc.images.shape[1] for arc in arcs]
        self._stretches = list(starmap(slice, pairwise(accumulate(lengths, initial=0))))
        # A cell on the equator, or on a meridian that a reflection keeps, is several of the images.
        self._shares = 1 / np.bincount(self._images.ravel())[self._images]
        is_polarised = np.arange(field_count) >= field_count % 2
        self._scales = np.sin(colatitude).repeat(lengths)[:, None] ** (-2.0 * is_polarised)

        order, self.multipoles = np.hstack([_slots(band) for band in bands])
        factors = lowering_factors(self.multipoles, order).astype(np.float32)
        self._factors = self._own(factors.reshape(*factors.shape, 1, 1, 1, 1))
        modes = (self.multipoles * (self.multipoles + 1))[:, None] + order[:, None] * [1, -1]
        exists = (self.multipoles <= lmax)[:, None] & (order[:, None] >= [0, 1])
        self._filled, self._modes = self._own(np.flatnonzero(exists)), self._own(modes[exists])

    def pack(self, coefficients: Tensor) -> Tensor:
        """As `KeptSky.pack`."""
        count, rows, _ = coefficients.shape
        packed = self._zeros(2 * len(self.multipoles), rows, count)
        packed[self._filled] = coefficients.swapaxes(0, 2)[self._modes]
        return packed.reshape(-1, 2, rows, count)

    def unpack(self, packed: Tensor) -> Tensor:
        """As `KeptSky.unpack`."""
        *_, rows, count = packed.shape
        modes = self._zeros((self.lmax + 1) ** 2, rows, count)
        modes[self._modes] = packed.reshape(-1, rows, count)[self._filled]
        return modes.swapaxes(0, 2)

    def project(self, maps: Tensor) -> Tensor:
        """As `KeptSky.project`."""
        count, rows, _ = maps.shape
        scales = np.tile(self._scales, rows // self.field_count) * self._shares[..., None]
        scales, images = self._own(scales[..., None].astype(np.float32)), self._own(self._images)
        waves = self._empty_waves(rows * count)
        for arc, cells in enumerate(self._stretches):
            values = maps.swapaxes(0, 2)[images[:, cells]] * scales[:, cells]
            self._to_waves(values, arc, waves)
        return self._to_slots(waves, self._zeros(len(self.multipoles), 2, rows, count))

    def arrange(self, weights: Array) -> Tensor:
        """`(image, cell, row, 1)`."""
        scales = np.tile(self._scales, len(weights) // self.field_count)
        arranged = weights.T[self._images] * scales**2 * self._shares[..., None]
        return self._own(arranged[..., None].astype(np.float32))

    def couple(self, packed: Tensor, weights: Tensor) -> Tensor:
        """As `KeptSky.couple`."""
        *_, rows, count = packed.shape
        waves = self._empty_waves(rows * count)
        for band in self._bands:
            terms = _by_parity(self._lowered(packed[band.slots], band), band)
            multiply_into(waves[band.orders, :, band.arcs], band.profiles.mT, terms, self.xp)
        for arc, cells in enumerate(self._stretches):
            classes = self._waves[arc] @ self._by_class(waves, arc)
            values = (self._hadamard @ classes.reshape(8, -1)).reshape(8, -1, rows, count)
            values *= weights[:, cells]
            self._to_waves(values, arc, waves)
        return self._to_slots(waves, packed)

    def _to_waves(self, values: Tensor, arc: int, waves: Tensor) -> None:
        """From an arc's `(image, cell, row, sample)`."""
        classes = (self._hadamard @ values.reshape(8, -1)).reshape(2, 2, 2, values.shape[1], -1)
        multiply_into(self._by_class(waves, arc), self._waves[arc].mT, classes, self.xp)

    def _to_slots(self, waves: Tensor, packed: Tensor) -> Tensor:
        for band in self._bands:
            scalars = packed[band.slots]
            own = waves[band.orders, :, band.arcs]
            multiply_into(_by_parity(scalars, band), band.profiles, own, self.xp)
            self._lowered(scalars, band, transposed=True)
        return packed

    def _lowered(self, values: Tensor, band: OrderBand, *, transposed: bool = False) -> Tensor:
        """`lower` on the polarisation among a band's slots, in place."""
        if self.field_count > 1:
            by_field = values.reshape(len(values), 2, -1, self.field_count, values.shape[-1])
            factors, polarisation = self._factors[:, band.slots], by_field[..., -2:, :]
            polarisation[:] = lower(factors, polarisation, self.xp, transposed=transposed)
        return values

    def _by_class(self, waves: Tensor, arc: int) -> Tensor:
        """A view of an arc's waves as `(parity, m mod 2, part, m // 2, row × sample)`."""
        half = self._waves[arc].shape[-1]
        own = waves[: 2 * half, :, arc].reshape(half, 2, 2, 2, -1)
        return self.xp.moveaxis(own.swapaxes(1, 2), 0, 3)

    def _empty_waves(self, columns: int) -> Tensor:
        """An odd number of arcs keeps the stride between orders from being a power of two."""
        shape = (self._bands[-1].orders.stop, 2, len(self._waves) | 1, 2 * columns)
        return self.xp.empty(shape, dtype=self.xp.float32, device=self.device)

    def _zeros(self, *shape: int) -> Tensor:
        return self.xp.zeros(shape, dtype=self.xp.float32, device=self.device)

    def _own(self, table: Array) -> Tensor:
        return self.xp.asarray(table, device=self.device)


def _slots(band: OrderBand) -> Array:
    """The m and the ℓ of each of a band's slots, `(2, slot)`."""
    orders = np.arange(band.orders.start, band.orders.stop)
    steps = np.arange(2 * band.profiles.shape[2])
    return np.stack([orders.repeat(len(steps)), np.add.outer(orders, steps).ravel()])


def _by_parity(values: Tensor, band: OrderBand) -> Tensor:
    """A view of a band's slots as `(order, parity, term, part × row × sample)`."""
    orders, _, terms, _ = band.profiles.shape
    return values.reshape(orders, terms, 2, -1).swapaxes(1, 2)
