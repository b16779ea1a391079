"""Another noise at a different level."""

from dataclasses import dataclass

import numpy as np

from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.noise import Noise


@dataclass(frozen=True)
class ScaledNoise(Noise):
    """`noise` at `level` times its rms."""

    noise: Noise
    level: float

    def draw(self, split: Split, samples: Array, *, rng: np.random.Generator) -> Array:
        return self.level * self.noise.draw(split, samples, rng=rng)

    def covariance(self, mask: Array) -> Array | None:
        covariance = self.noise.covariance(mask)
        return None if covariance is None else self.level**2 * covariance

    @property
    def gives_covariance(self) -> bool:
        return self.noise.gives_covariance

    def sketch(self) -> tuple[Array | float, Array | float]:
        white, coloured = self.noise.sketch()
        return self.level**2 * white, self.level**2 * coloured

    @property
    def pattern(self) -> Array | None:
        return self.noise.pattern

    @property
    def isotropic(self) -> bool:
        return self.noise.isotropic

    @property
    def least_variance(self) -> float:
        return self.level**2 * self.noise.least_variance
