"""Noise models, one a file. A channel's noise is a sum of them."""

from typing import Protocol

import numpy as np

from cmbforge.simulations.conventions import Array, Split


class Noise(Protocol):
    def draw(self, split: Split, samples: Array, *, rng: np.random.Generator) -> Array:
        """Noise maps for the given sample numbers of a split, `(sample, field, cell)`."""

    def covariance(self, mask: Array) -> Array | None:
        """The covariance over the flattened `(field, kept cell)` index, or None if it is unknown.

        A diagonal covariance is returned as a vector.
        """

    def sketch(self) -> tuple[Array | float, Array | float]:
        """The nearest sum of white and isotropic noise, which is enough to weight a map.

        It is a variance, `(field, cell)`, and a spectrum, `(field, lmax + 1)`; either may be 0.
        """

    @property
    def pattern(self) -> Array | None:
        """A map `(..., cell)` whose symmetries the noise shares, or None if it may have none."""

    @property
    def isotropic(self) -> bool:
        """Whether the sketch is exact and the same in every direction."""
