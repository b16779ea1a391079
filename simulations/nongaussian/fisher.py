"""The inner product of separable bispectra."""

import numpy as np
from scipy.special import roots_legendre

from cmbforge.simulations.conventions import Array


def radial_fisher(alpha: Array, beta: Array, rows: int | None = None) -> Array:
    """The Fisher matrix between the terms of the radial integral. Its sum is 1/σ²(f_NL).

    `alpha` (with its r² dr) and `beta` are those of the whitened sky, `(ℓ, field, radius)`. A
    squared 3j symbol is ½ ∫ P P P dμ, which turns the sum over triangles into correlation
    functions ζ(μ) (Smith & Zaldarriaga 2011). `rows` asks for only that many of the first rows.
    """
    lmax, count = len(alpha) - 1, alpha.shape[-1]
    cosines, weights = roots_legendre(3 * lmax // 2 + 1)
    legendre = np.polynomial.legendre.legvander(cosines, lmax) * (2 * np.arange(lmax + 1) + 1)
    filters = np.stack([alpha, beta]).transpose(0, 3, 2, 1).copy()  # (2, radius, field, ℓ)
    fisher = np.zeros((count, count))
    for row in range(count)[:rows]:
        products = np.einsum("afl,brfl->abrl", filters[:, row], filters[:, row:])
        zeta = products.reshape(-1, lmax + 1) @ legendre.T
        aa, ab, ba, bb = zeta.reshape(4, count - row, -1)
        fisher[row, row:] = fisher[row:, row] = (bb * (aa * bb + 2 * ab * ba)) @ weights
    return fisher[:rows] / (4 * np.pi)
