"""The prior over the parameters that a network estimates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from cmbforge.simulations.conventions import Array

Parameters = Mapping[str, Array]
"""The value of each named parameter for a batch of skies, `(sample,)`."""


@dataclass(frozen=True)
class Priors:
    """Independent uniform priors. Columns of parameter arrays follow the order of `bounds`."""

    bounds: Mapping[str, tuple[float, float]]

    @property
    def names(self) -> list[str]:
        return list(self.bounds)

    @property
    def low(self) -> Array:
        return np.array([low for low, _ in self.bounds.values()], dtype=float)

    @property
    def high(self) -> Array:
        return np.array([high for _, high in self.bounds.values()], dtype=float)

    @property
    def centre(self) -> Array:
        centre: Array = (self.low + self.high) / 2
        return centre

    def draw(self, count: int, *, rng: np.random.Generator) -> Array:
        """Draws from the prior, `(count, parameter)`."""
        return rng.uniform(self.low, self.high, (count, len(self.bounds)))

    def named(self, values: Array) -> Parameters:
        """The columns of `values`, `(sample, parameter)`, by name."""
        return dict(zip(self.bounds, values.T, strict=True))
