"""Real harmonic coefficients: drawing them, measuring their spectra, and healpy's layout."""

from functools import lru_cache
from math import isqrt

import numpy as np

from cmbforge.simulations.conventions import Array, lmax_of

MODES_IN_CACHE = 2**15


@lru_cache(maxsize=4)
def _healpy_modes(lmax: int) -> Array:
    """The modes that hold the real and the imaginary part of healpy's a_ℓm, `(alm, part)`."""
    order, ell = np.triu_indices(lmax + 1)
    centre = ell * (ell + 1)
    return np.stack([centre + order, centre - order], axis=-1)


def to_healpy(coefficients: Array) -> Array:
    """Real `(..., mode)` to healpy's complex `(..., alm)`, at the same precision."""
    lmax = lmax_of(coefficients)
    parts = np.take(coefficients, _healpy_modes(lmax).ravel(), axis=-1)
    parts = parts.astype(np.result_type(parts, np.float32), copy=False)
    parts[..., 1 : 2 * (lmax + 1) : 2] = 0
    parts[..., 2 * (lmax + 1) :] *= 0.5**0.5
    return parts.view(np.result_type(parts, np.complex64))


def from_healpy(alm: Array) -> Array:
    """healpy's complex `(..., alm)`, with mmax = lmax, to real `(..., mode)`."""
    lmax = (isqrt(8 * alm.shape[-1] + 1) - 3) // 2
    real, imaginary = _healpy_modes(lmax).T
    coefficients = np.empty((*alm.shape[:-1], (lmax + 1) ** 2), alm.real.dtype)
    coefficients[..., imaginary] = 2**0.5 * alm.imag
    coefficients[..., real] = 2**0.5 * alm.real
    coefficients[..., real[: lmax + 1]] = alm.real[..., : lmax + 1]
    return coefficients


def draw_coefficients(covariance: Array, *, rng: np.random.Generator) -> Array:
    """Gaussian float32 `(sample, field, mode)` with the covariance `(sample, ℓ, field, field)`.

    The covariance must be positive semi-definite. No random numbers are spent on a field that
    has no power in any sample.
    """
    count, length, field_count, _ = covariance.shape
    factor = _cholesky(covariance).astype(np.float32)
    modes_per_ell = 2 * np.arange(length) + 1
    coefficients = np.zeros((count, field_count, length**2), np.float32)
    size = max(MODES_IN_CACHE // length**2, 1)
    for source in range(field_count):
        targets = np.flatnonzero(factor[..., source].any(axis=(0, 1)))
        for start in range(0, count if targets.size else 0, size):
            batch = coefficients[start : start + size]
            white = rng.standard_normal((len(batch), length**2), dtype=np.float32)
            for target in targets:
                scale = factor[start : start + size, :, target, source]
                batch[:, target] += white * np.repeat(scale, modes_per_ell, axis=1)
    return coefficients


def _cholesky(covariance: Array) -> Array:
    """The lower factor of small matrices that, unlike LAPACK's, may be singular."""
    remainder = covariance.astype(np.float64)
    factor = np.zeros_like(remainder)
    for field in range(covariance.shape[-1]):
        pivot = remainder[..., field, field]
        independent = pivot > 1e-12 * covariance[..., field, field]
        scale = independent / np.sqrt(np.where(independent, pivot, 1))
        column = remainder[..., field:, field] * scale[..., None]
        factor[..., field:, field] = column
        remainder[..., field:, field:] -= column[..., :, None] * column[..., None, :]
    return factor


def square_root(covariance: Array) -> Array:
    """The symmetric roots of `(..., n, n)`, which exist where the covariance is singular too."""
    variances, axes = np.linalg.eigh(covariance)
    root: Array = (axes * np.sqrt(variances.clip(min=0))[..., None, :]) @ axes.mT
    return root


def mix(matrices: Array, coefficients: Array) -> Array:
    """Apply one matrix `(ℓ, out, in)` for each ℓ to `(mode, sample, in)`, in float32."""
    modes, count, inputs = coefficients.shape
    rows = coefficients.reshape(-1, inputs)
    mixed = np.empty((len(rows), matrices.shape[1]), np.float32)
    for ell, matrix in enumerate(matrices.astype(np.float32)):
        block = slice(count * ell**2, count * (ell + 1) ** 2)
        np.dot(rows[block], matrix.T, out=mixed[block])
    return mixed.reshape(modes, count, -1)


def auto_spectra(coefficients: Array) -> Array:
    """The measured C_ℓ of each field of `(..., field, mode)`, as float64 `(..., field, ℓ)`."""
    return _spectrum(coefficients, coefficients)


def cross_spectra(coefficients: Array) -> Array:
    """The measured C_ℓ of `(..., field, mode)`, as float64 `(..., ℓ, field, field)`."""
    lmax = lmax_of(coefficients)
    *leading, field_count, _ = coefficients.shape
    spectra = np.empty((*leading, lmax + 1, field_count, field_count))
    for first, second in zip(*np.triu_indices(field_count), strict=True):
        spectrum = _spectrum(coefficients[..., first, :], coefficients[..., second, :])
        spectra[..., first, second] = spectra[..., second, first] = spectrum
    return spectra


def _spectrum(first: Array, second: Array) -> Array:
    ell = np.arange(lmax_of(first) + 1)
    products = np.multiply(first, second, dtype=np.float64)
    spectrum: Array = np.add.reduceat(products, ell**2, axis=-1) / (2 * ell + 1)
    return spectrum
