"""The standard normal between limits. A score is a distance from its centre, in units of σ."""

import math
from typing import NamedTuple, Self

import torch
from torch import Tensor


def log_normal(scores: Tensor) -> Tensor:
    """The logarithm of the density without limits."""
    return -(scores**2 + math.log(2 * math.pi)) / 2


def log_mass(low: Tensor, high: Tensor) -> Tensor:
    """The logarithm of the probability between two scores."""
    # Mirrored so that both limits lie toward the lower tail, where log Φ is accurate.
    middle, half = -(low + high).abs() / 2, (high - low) / 2
    upper, lower = torch.special.log_ndtr(middle + half), torch.special.log_ndtr(middle - half)
    mass: Tensor = upper + (-(lower - upper).expm1()).log()
    return mass


class CutNormal(NamedTuple):
    """Mirrored where need be, so that the limits lie toward the lower tail."""

    sign: Tensor
    lower: Tensor
    upper: Tensor
    """The probabilities below the two limits, once they are mirrored."""

    @classmethod
    def between(cls, low: Tensor, high: Tensor) -> Self:
        """Two scores."""
        middle, half = (low + high) / 2, (high - low) / 2
        distance = middle.abs()
        lower, upper = (torch.erfc((distance + edge) / math.sqrt(2)) / 2 for edge in (half, -half))
        return cls(torch.ones_like(middle).where(middle <= 0, -1), lower, upper)

    def draw(self, uniform: Tensor) -> Tensor:
        """Scores, from numbers between 0 and 1. They are infinite if the limits hold nothing."""
        scores: Tensor = torch.special.ndtri(self.lower + uniform * (self.upper - self.lower))
        return self.sign * scores.where(self.upper > 0, math.inf)
