"""Noise models, one a file. A channel's noise is a sum of them."""

from abc import ABC, abstractmethod

import numpy as np

from cmbforge.simulations.conventions import Array, Split

SKETCH_MAPS = 64
FEW_MAPS = 20  # with as many, a cell's own mean square is trusted as much as the sky's


class Noise(ABC):
    """A subclass gives `draw`. The more it says besides, the more can be done with its maps."""

    @abstractmethod
    def draw(self, split: Split, samples: Array, *, rng: np.random.Generator) -> Array:
        """Noise maps.

        Args:
            split: "train", "val" or "test". No realisation may be in two of them.
            samples: The numbers of the maps within that split, `(sample,)`.
            rng: The source of all its random numbers.

        Returns:
            NESTED maps in µK, `(sample, field, cell)`.
        """

    def covariance(self, mask: Array) -> Array | None:
        """In µK², over the flattened `(field, cell)` index of the cells that `mask` keeps.

        A diagonal covariance is returned as a vector. It is None unless the noise is Gaussian, and
        then no likelihood is exact.
        """
        return None

    @property
    def gives_covariance(self) -> bool:
        """Whether `covariance` would give one. To call that may take gigabytes."""
        return type(self).covariance is not Noise.covariance

    def sketch(self) -> tuple[Array | float, Array | float]:
        """The nearest sum of white and isotropic noise, which is enough to weight a map.

        It is a variance, `(field, cell)`, and a spectrum, `(field, lmax + 1)`; either may be 0.
        By default it is measured on a few draws.
        """
        maps = self.draw("train", np.arange(SKETCH_MAPS), rng=np.random.default_rng(0))
        return measured_variance(maps), 0.0

    @property
    def pattern(self) -> Array | None:
        """A map `(..., cell)` whose symmetries the noise shares, or None if it may have none."""
        return None

    @property
    def isotropic(self) -> bool:
        """Whether the sketch is exact and the same in every direction."""
        return False

    @property
    def least_variance(self) -> float:
        """The µK² of Gaussian white noise that every cell is sure to have."""
        return 0.0


def measured_variance(maps: Array) -> Array:
    """The mean square of `(sample, field, cell)`, drawn to its sky average where maps are few."""
    power = np.mean(np.square(maps), axis=0, dtype=float)
    trust = len(maps) / (len(maps) + FEW_MAPS)
    variance: Array = trust * power + (1 - trust) * power.mean(axis=1, keepdims=True)
    return variance
