"""How the spherical harmonics of spin 0 and 2 vary with colatitude."""

from collections.abc import Iterator

import numpy as np
from scipy.special import gammaln, xlogy

from cmbforge.simulations.conventions import Array

LMAX_OF_RECURRENCE = 1800


def wigner_d(orders: Array, spin: int, lmax: int, colatitude: Array) -> Array:
    """All of `wigner_steps` as `(order, ℓ, θ)`, for ascending orders and ℓ from the first."""
    length = max(lmax + 1 - orders[0], 0)
    values = np.zeros((len(orders), length + orders[-1] - orders[0], len(colatitude)))
    rows = np.arange(len(orders))
    for step, profile in enumerate(wigner_steps(orders, spin, length, colatitude)):
        values[rows, orders - orders[0] + step] = profile
    return values[:, :length]


def wigner_steps(orders: Array, spin: int, steps: int, colatitude: Array) -> Iterator[Array]:
    """√((2ℓ + 1) / 4π) d^ℓ_{m,spin}(θ) as `(order, θ)`, at ℓ = m, m + 1, ... for so many steps.

    It is zero where ℓ < |spin|. The recurrence is stable, but past ℓ =
    `LMAX_OF_RECURRENCE` the starting values of high orders underflow where they still matter.
    """
    m = orders[:, None].astype(np.float64)
    ell = m + np.arange(steps + 1)[:, None, None]
    # (cos θ - shift[ℓ]) λ[ℓ] = link[ℓ + 1] λ[ℓ + 1] + link[ℓ] λ[ℓ - 1]
    link = (ell**2 - m**2) * np.maximum(ell**2 - spin**2, 0)
    link = np.sqrt(link / np.maximum(ell**2 * (4 * ell**2 - 1), 1))
    gain = 1 / np.where(link[1:] > 0, link[1:], np.inf)
    shift = m * spin / np.maximum(ell * (ell + 1), 1)
    # As one small product, the factor on λ[ℓ] is several times quicker than by broadcasting.
    line = np.concatenate([gain, -gain * shift[:-1]], axis=-1)
    cosine_and_one = np.stack([np.cos(colatitude), np.ones_like(colatitude)])
    recoil = gain * link[:-1]

    seeds = _at_lowest_multipole(m, spin, colatitude)
    previous, current = np.zeros((2, *seeds.shape))
    for step in range(steps):
        if step <= abs(spin):
            current = np.where(ell[step] == np.maximum(m, abs(spin)), seeds, current)
        yield current
        following = line[step] @ cosine_and_one
        following *= current
        following -= recoil[step] * previous
        previous, current = current, following


def _at_lowest_multipole(m: Array, spin: int, colatitude: Array) -> Array:
    """The closed form at ℓ = max(m, |spin|), `(order, θ)`."""
    sines, cosines = np.abs(m - spin), np.abs(m + spin)
    twice_ell = sines + cosines
    logarithm = (gammaln(twice_ell + 2) - gammaln(sines + 1) - gammaln(cosines + 1)) / 2
    logarithm = logarithm + xlogy(sines, np.sin(colatitude / 2))
    logarithm += xlogy(cosines, np.cos(colatitude / 2))
    seeds: Array = (-1.0) ** np.maximum(m - spin, 0) * np.exp(logarithm) / np.sqrt(4 * np.pi)
    return seeds


def polarisation_profiles(
    orders: Array, steps: int, colatitude: Array
) -> Iterator[tuple[Array, Array]]:
    """The functions W and X that take E and B to Q and U, step by step as in `wigner_steps`.

    In healpy's signs, the parts of Q and U that go as exp(imφ) are Σ_ℓ (W E + i X B) and
    Σ_ℓ (W B - i X E). Across the equator W has the parity (-1)^(ℓ + m), and X the opposite.
    """
    both = (wigner_steps(orders, spin, steps, colatitude) for spin in (-2, 2))
    for raised, lowered in zip(*both, strict=True):
        yield -0.5 * (lowered + raised), 0.5 * (lowered - raised)
