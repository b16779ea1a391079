"""The log-uniform prior, for a parameter whose order of magnitude is unknown."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import scipy

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors.protocol import Prior


@dataclass(frozen=True)
class LogUniform(Prior):
    """Even in the logarithm, from `low` to `high`, which are the values themselves.

    Raises:
        InputError: Unless 0 < `low` < `high`.
    """

    logarithmic = True
    low: float
    high: float

    def __post_init__(self) -> None:
        if not 0 < self.low < self.high:
            raise InputError(
                "A log-uniform prior is [low, high], the values and not their logarithms: "
                "put low above 0 and below high."
            )

    @cached_property
    def distribution(self) -> Any:
        return scipy.stats.loguniform(self.low, self.high)

    def __str__(self) -> str:
        return f"Log-uniform from {self.low:g} to {self.high:g}"


PART = LogUniform
