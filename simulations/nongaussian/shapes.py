"""The shapes of the primordial bispectrum, each a sum of separable terms."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from cmbforge.simulations.errors import InputError

Powers = tuple[float, float, float]


@dataclass(frozen=True)
class Shape:
    """B_Φ(k₁, k₂, k₃) at an amplitude of 1.

    Raises:
        InputError: If it has no term, or a term that is not scale-invariant.
    """

    terms: Mapping[Powers, float]
    """The weight w of each (a, b, c). The term is w P_Φ(k₁)^(a/3) P_Φ(k₂)^(b/3) P_Φ(k₃)^(c/3),
    summed over its distinct permutations. The powers lie from 0 to 3, and add up to 6."""

    def __post_init__(self) -> None:
        for powers in self.terms:
            if (
                len(powers) != 3
                or not np.isclose(sum(powers), 6)
                or not 0 <= min(powers) <= max(powers) <= 3
            ):
                raise InputError(
                    f"A shape has the powers {list(powers)}: give three, each from 0 to 3, "
                    "that add up to 6."
                )
        weights = list(self.symmetric.values())
        if not np.isfinite(weights).all() or not any(weights):
            raise InputError(
                "A shape has no terms: give at least one a finite weight other than 0."
            )

    @property
    def symmetric(self) -> dict[tuple[float, ...], float]:
        """By their sorted powers, the terms' weights in a sum over all six permutations."""
        weights: dict[tuple[float, ...], float] = {}
        for powers, weight in self.terms.items():
            key = tuple(sorted(powers))
            weights[key] = weights.get(key, 0) + weight * len(set(permutations(powers))) / 6
        return weights

    @property
    def squeezed(self) -> float:
        """The local f_NL that it tends to as one wavenumber goes to 0."""
        return sum(weight * powers.count(3) / 2 for powers, weight in self.symmetric.items())


LOCAL = Shape({(0, 3, 3): 2})
SHAPES = {
    "fnl": LOCAL,
    "fnl_equilateral": Shape({(0, 3, 3): -6, (1, 2, 3): 6, (2, 2, 2): -12}),
    "fnl_orthogonal": Shape({(0, 3, 3): -18, (1, 2, 3): 18, (2, 2, 2): -48}),
}
"""By the name of the amplitude."""
