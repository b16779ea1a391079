"""Polarisation through the tables of temperature, at half the cost of its own.

sin²θ times a harmonic of spin 2 is a sum of five of spin 0, from ℓ − 2 to ℓ + 2. So sin²θ Q and
sin²θ U are scalar maps, whose coefficients are a narrow band matrix times those of E and B. Weather
models treat the wind in this way (Temperton 1991).
"""

from types import ModuleType

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.sphere.ring_sums import Tensor

REACH = 2  # in ℓ
SHIFTS = range(-REACH, REACH + 1)


def lowering_factors(ell: Array, order: Array) -> Array:
    """What each (ℓ, m) adds to the scalar harmonic at ℓ + shift, `(shift, ...)`; zero below ℓ = 2.

    The even shifts add up to sin²θ W and the odd ones to sin²θ X, of `polarisation_profiles`.
    """
    factors = np.zeros((len(SHIFTS), *ell.shape))
    for first, outer in enumerate(_times_sine(ell, order, 2)):
        factors[first : first + 3] += outer * _times_sine(ell + first - 1, order, 1)
    factors[::2] *= -1
    lowered: Array = factors * (ell >= 2)
    return lowered


def _times_sine(ell: Array, m: Array, spin: int) -> Array:
    """sin θ times a harmonic, in those of one spin less at ℓ − 1, ℓ and ℓ + 1 (Clebsch-Gordan)."""
    ell, lower = np.maximum(ell, 1).astype(float), spin - 1
    below = (ell**2 - m**2).clip(0) * (ell + spin) * (ell + lower) / (4 * ell**2 - 1)
    above = ((ell + 1) ** 2 - m**2) * (ell - lower) * (ell - lower + 1) / (4 * (ell + 1) ** 2 - 1)
    same = m * np.sqrt((ell - lower) * (ell + spin)) / (ell * (ell + 1))
    return np.stack([-np.sqrt(below) / ell, same, np.sqrt(above.clip(0)) / (ell + 1)])


def lower(factors: Tensor, values: Tensor, xp: ModuleType, *, transposed: bool = False) -> Tensor:
    """From E and B to the scalar coefficients of sin²θ Q and sin²θ U, or the transpose of that.

    Args:
        factors: `lowering_factors` as `(shift, slot, 1, 1, 1, 1)`, with ℓ rising along the slots.
        values: `(slot, part, channel, field, sample)`, where a part is the real or imaginary one.
        xp: The array library.
        transposed: Whether to go back.
    """
    # X comes with a factor ±i and swaps E with B, which is a symmetric matrix.
    crossed = xp.empty_like(values)
    for part in (0, 1):
        crossed[:, part, :, 1 - part] = values[:, 1 - part, :, part]
        crossed[:, part, :, part] = -values[:, 1 - part, :, 1 - part]
    result, scratch = factors[REACH] * values, xp.empty_like(values)
    for shift in filter(None, SHIFTS):
        of_spin = slice(max(-shift, 0), len(values) - max(shift, 0))
        scalar = slice(max(shift, 0), len(values) - max(-shift, 0))
        source, target = (scalar, of_spin) if transposed else (of_spin, scalar)
        terms = (crossed if shift % 2 else values)[source]
        result[target] += xp.multiply(factors[REACH + shift, of_spin], terms, out=scratch[target])
    return result
