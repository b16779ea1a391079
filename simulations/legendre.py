"""How the spherical harmonics of spin 0 and 2 vary with colatitude."""

import numpy as np
from scipy.special import gammaln, xlogy

from cmbforge.simulations.conventions import Array

LMAX_OF_RECURRENCE = 1800


def wigner_d(orders: Array, spin: int, lmax: int, colatitude: Array) -> Array:
    """√((2ℓ + 1) / 4π) d^ℓ_{m,spin}(θ) as `(order, ℓ, θ)`, for ℓ from `orders[0]` to `lmax`.

    The orders m ascend from 0 or more. The upward recurrence in ℓ is stable, but for m above
    `LMAX_OF_RECURRENCE` its starting values underflow where they still matter.
    """
    m = orders[:, None].astype(np.float64)
    lowest = np.maximum(orders, abs(spin))
    ells = np.arange(orders[0], lmax + 1)
    squares = ells.astype(np.float64) ** 2
    exists = ells > lowest[:, None]
    # (cos θ - shift[ℓ - 1]) λ[ℓ - 1] = step[ℓ] λ[ℓ] + step[ℓ - 1] λ[ℓ - 2]
    step = (squares - m**2) * (squares - spin**2) / np.maximum(squares * (4 * squares - 1), 1)
    step = np.sqrt(np.where(exists, step, 0))
    gain = exists / np.where(exists, step, 1)
    shift = m * spin / np.maximum(squares + ells, 1)

    values = np.zeros((len(orders), len(ells), len(colatitude)))
    present = np.flatnonzero(lowest <= lmax)
    seeds = _at_lowest_multipole(m, spin, colatitude)
    values[present, lowest[present] - orders[0]] = seeds[present]
    cosine = np.cos(colatitude)
    for index in range(1, len(ells)):
        following = (cosine - shift[:, index - 1, None]) * values[:, index - 1]
        following -= step[:, index - 1, None] * values[:, max(index - 2, 0)]
        values[:, index] += gain[:, index, None] * following
    return values


def _at_lowest_multipole(m: Array, spin: int, colatitude: Array) -> Array:
    """The closed form at ℓ = max(m, |spin|), `(order, θ)`."""
    sines, cosines = np.abs(m - spin), np.abs(m + spin)
    twice_ell = sines + cosines
    logarithm = (gammaln(twice_ell + 2) - gammaln(sines + 1) - gammaln(cosines + 1)) / 2
    logarithm = logarithm + xlogy(sines, np.sin(colatitude / 2))
    logarithm += xlogy(cosines, np.cos(colatitude / 2))
    seeds: Array = (-1.0) ** np.maximum(m - spin, 0) * np.exp(logarithm) / np.sqrt(4 * np.pi)
    return seeds


def polarisation_profiles(orders: Array, lmax: int, colatitude: Array) -> tuple[Array, Array]:
    """The functions W and X, each shaped as by `wigner_d`, that take E and B to Q and U.

    In healpy's signs, the parts of Q and U that go as exp(imφ) are Σ_ℓ (W E + i X B) and
    Σ_ℓ (W B - i X E). Across the equator W has the parity (-1)^(ℓ + m), and X the opposite.
    """
    raised = wigner_d(orders, -2, lmax, colatitude)
    lowered = wigner_d(orders, 2, lmax, colatitude)
    return -(raised + lowered) / 2, -(raised - lowered) / 2
