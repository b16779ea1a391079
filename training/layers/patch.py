"""The part of the sphere that a pixel network computes on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array, cell_count


@dataclass(frozen=True)
class Patch:
    """Square tiles, which are the NESTED cells `tiles` of a coarse `nside`. The rest is zero."""

    nside: int
    tiles: Array

    @classmethod
    def covering(cls, mask: Array | None, nside: int) -> Self:
        """The cells of `nside` that hold any of the kept sky."""
        if mask is None:
            return cls(nside, np.arange(cell_count(nside)))
        return cls(nside, np.flatnonzero(mask.reshape(cell_count(nside), -1).any(axis=1)))

    @classmethod
    def cheapest(cls, mask: Array | None, nsides: Iterable[int]) -> Self:
        """For convolutions at each of `nsides`. Small tiles fit closer, but have more halo."""
        nsides = list(nsides)
        patches = [cls.covering(mask, 2**level) for level in range(min(nsides).bit_length())]
        return min(patches, key=lambda patch: sum(map(patch.padded_size, nsides)))

    @property
    def share(self) -> float:
        """Of the sphere."""
        return len(self.tiles) / cell_count(self.nside)

    def padded_size(self, nside: int) -> int:
        """The number of its cells at `nside`, counting the halo of each tile."""
        return len(self.tiles) * (nside // self.nside + 2) ** 2

    def cells(self, nside: int) -> Array:
        """The NESTED cells within it at a finer `nside`, in order."""
        each = (nside // self.nside) ** 2
        cells: Array = (self.tiles[:, None] * each + np.arange(each)).ravel()
        return cells


WHOLE_SKY = Patch.covering(None, 1)
