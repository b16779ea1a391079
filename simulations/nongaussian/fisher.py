"""The inner product of separable bispectra."""

from collections import Counter
from itertools import permutations, product

import numpy as np
from scipy.special import roots_legendre

from cmbforge.simulations.conventions import Array


def radial_fisher(legs: Array, kinds: Array, rows: int | None = None) -> Array:
    """The Fisher matrix between the terms of radial integrals, `(kind, radius, kind, radius)`.

    A squared 3j symbol is ½ ∫ P P P dμ, which turns the sum over triangles into correlation
    functions ζ(μ) (Smith & Zaldarriaga 2011).

    Args:
        legs: The radial functions of the whitened sky, `(ℓ, field, leg, radius)`.
        kinds: The three legs of each kind of term, `(kind, 3)`. A term is their product at one
            radius, summed over all six permutations.
        rows: It asks for only that many of the first radii on the second axis.
    """
    lmax, (*_, leg_count, count) = len(legs) - 1, legs.shape
    cosines, weights = roots_legendre(3 * lmax // 2 + 1)
    legendre = np.polynomial.legendre.legvander(cosines, lmax) * (2 * np.arange(lmax + 1) + 1)
    filters = legs.transpose(2, 3, 1, 0).copy()  # (leg, radius, field, ℓ)
    pairings = {
        (i, j): Counter(tuple(sorted(zip(first, p, strict=True))) for p in permutations(second))
        for (i, first), (j, second) in product(enumerate(kinds.tolist()), repeat=2)
    }
    fisher = np.zeros((len(kinds), count, len(kinds), count))
    for row in range(count)[:rows]:
        products = np.einsum("afl,brfl->abrl", filters[:, row], filters[:, row:])
        zeta = products.reshape(-1, lmax + 1) @ legendre.T
        zeta = zeta.reshape(leg_count, leg_count, count - row, -1)
        for (i, j), pairing in pairings.items():
            total = sum(
                n * ((zeta[a] * zeta[b] * zeta[c]) @ weights) for (a, b, c), n in pairing.items()
            )
            fisher[i, row, j, row:] = fisher[j, row:, i, row] = total
    return fisher[:, :rows] / (8 * np.pi)
