"""The uniform prior."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors.protocol import Prior


@dataclass(frozen=True)
class Uniform(Prior):
    """Even from `low` to `high`. With the two equal, the parameter is fixed.

    What every command needs is in closed form, as `scipy.stats` takes long to import.
    """

    low: float
    high: float

    @cached_property
    def distribution(self) -> Any:
        return scipy.stats.uniform(self.low, self.high - self.low)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def mean(self) -> float:
        return (self.low + self.high) / 2

    @property
    def sigma(self) -> float:
        return float((self.high - self.low) / 12**0.5)

    def quantile(self, shares: Array) -> Array:
        return self.low + (self.high - self.low) * shares

    def share_below(self, values: Array) -> Array:
        shares: Array = np.clip((values - self.low) / ((self.high - self.low) or 1), 0, 1)
        return shares


PART = Uniform
