"""The normal prior, with or without bounds."""

from dataclasses import dataclass
from functools import cached_property
from math import inf
from typing import Any

import scipy

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors.protocol import Prior

REACH = 4  # in σ. One sky in 16,000 would lie beyond, too few for a network to learn there
TAIL = 2  # in σ beyond that, where a user's own draws still fall


@dataclass(frozen=True, init=False)
class Normal(Prior):
    """A normal distribution, cut at `bounds`, and in any case at 4 σ from its peak.

    Args:
        mean: Where it peaks, or would without the bounds.
        sigma: Its standard deviation without them.
        bounds: The lowest and the highest value. Either may be None.

    Raises:
        InputError: If `sigma` is not positive, or the bounds leave nothing.
    """

    peak: float
    width: float
    cuts: tuple[float, float]
    tails: tuple[float, float]

    def __init__(
        self, mean: float, sigma: float, bounds: tuple[float | None, float | None] = (None, None)
    ) -> None:
        if not sigma > 0:
            raise InputError(f"A normal prior is [mean, σ], and σ is {sigma:g}: make it positive.")
        low, high = (
            -inf if bounds[0] is None else bounds[0],
            inf if bounds[1] is None else bounds[1],
        )
        # A peak outside the bounds leaves a tail, which is followed as far down from its top.
        top = min(max(mean, low), high)
        reach = ((REACH * sigma) ** 2 + (top - mean) ** 2) ** 0.5
        cuts = max(low, mean - reach), min(high, mean + reach)
        if not cuts[0] < cuts[1]:
            raise InputError("A normal prior's bounds are [low, high]: put low below high.")
        tails = max(low, cuts[0] - TAIL * sigma), min(high, cuts[1] + TAIL * sigma)
        vars(self).update(peak=mean, width=sigma, cuts=cuts, tails=tails)

    @cached_property
    def distribution(self) -> Any:
        cuts = ((cut - self.peak) / self.width for cut in self.cuts)
        return scipy.stats.truncnorm(*cuts, self.peak, self.width)

    @property
    def bounds(self) -> tuple[float, float]:
        return self.cuts

    @property
    def outer_bounds(self) -> tuple[float, float]:
        """6 σ from the peak, unless a bound is nearer."""
        return self.tails

    def __str__(self) -> str:
        return "Normal, {:g} ± {:g}, from {:g} to {:g}".format(self.peak, self.width, *self.cuts)


PART = Normal
