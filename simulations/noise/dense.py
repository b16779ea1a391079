"""Noise with a full pixel covariance, as low-resolution likelihoods are released with."""

import numpy as np

from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise import Noise

ROUNDING = 1e-5  # of the largest eigenvalue: what single precision leaves in a singular matrix


class DenseNoise(Noise):
    """Gaussian noise of any covariance."""

    def __init__(self, matrix: Array, field_count: int) -> None:
        """`matrix` is in µK², over the flattened `(field, cell)` index. It may be singular."""
        self.matrix = matrix
        self.field_count = field_count
        self.root = _square_root(matrix).astype(np.float32)

    def draw(self, split: Split, samples: Array, *, rng: np.random.Generator) -> Array:
        white = rng.standard_normal((len(samples), len(self.root)), dtype=np.float32)
        noise: Array = (white @ self.root.T).reshape(len(samples), self.field_count, -1)
        return noise

    def covariance(self, mask: Array) -> Array:
        kept = np.tile(mask, self.field_count)
        covariance: Array = self.matrix[np.ix_(kept, kept)]
        return covariance

    def sketch(self) -> tuple[Array, float]:
        return np.diag(self.matrix).reshape(self.field_count, -1), 0.0


def _square_root(matrix: Array) -> Array:
    if not np.allclose(matrix, matrix.T, rtol=0, atol=ROUNDING * np.abs(matrix).max()):
        raise InputError("The noise covariance is not symmetric: give the whole matrix.")
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        variances, modes = np.linalg.eigh(matrix)
    if variances[0] < -ROUNDING * variances[-1]:
        raise InputError("The noise covariance has negative eigenvalues: check the file.")
    root: Array = modes * np.sqrt(variances.clip(0))
    return root
