"""How far a number is rounded beside its error."""

import math


def decimals(value: float, figures: int = 2) -> int:
    """The decimal places that show so many significant figures of a positive value."""
    return max(0, figures - 1 - math.floor(math.log10(value)))
