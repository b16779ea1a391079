"""Primordial bispectra, and the Fisher bound on their amplitudes."""

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.nongaussian.protocol import BispectrumTables
from cmbforge.simulations.nongaussian.separable import RadialSums
from cmbforge.simulations.nongaussian.tables import RadialTables


def reduced_bispectrum(tables: RadialTables, ell_1: int, ell_2: int, ell_3: int) -> Array:
    """b = 2 ∫ r² (αββ + βαβ + ββα) dr at f_NL = 1, `(field, field, field)` in µK³."""
    bispectrum: Array = tables.bispectra.at(ell_1, ell_2, ell_3)[0]
    return bispectrum


def fnl_fisher_matrix(
    tables: BispectrumTables, transfer: Array | None = None, noise: Array | None = None
) -> Array:
    """The information on the amplitudes near 0, `(shape, shape)`, on the full, unlensed sky.

    Args:
        tables: The shapes.
        transfer: The beam and pixel window. Zero leaves that ℓ out.
        noise: N_ℓ in µK², not deconvolved. Like `transfer`, it is `(field, lmax + 1)` over the
            tables' fields (a row for B is ignored), or one row for them all.
    """
    return whitened_bispectra(tables, transfer, noise)[1].fisher()


def fnl_fisher_sigma(
    tables: RadialTables, transfer: Array | None = None, noise: Array | None = None
) -> float:
    """The smallest σ of an unbiased estimator of the local f_NL, from `fnl_fisher_matrix`.

    For a cut sky, divide the result by √f_sky.
    """
    return float(fnl_fisher_matrix(tables, transfer, noise).item() ** -0.5)


def whitened_bispectra(
    tables: BispectrumTables, transfer: Array | None, noise: Array | None
) -> tuple[Array, RadialSums]:
    """The matrices `(ℓ, field, field)` that whiten observed coefficients, and the bispectra then.

    Both are zero at ℓ < 2.
    """
    beam = _by_multipole(tables, 1.0 if transfer is None else transfer, "beam")
    noise = _by_multipole(tables, 0.0 if noise is None else noise, "noise spectrum")
    identity = np.eye(beam.shape[1])
    covariance = beam * tables.spectra * beam.mT + noise * identity
    seen = (beam != 0) & (covariance.diagonal(axis1=1, axis2=2)[..., None] > 0)
    seen[:2] = False
    if not seen.any():
        raise InputError("The beam is zero at every ℓ ≥ 2: give one that lets the sky through.")
    whitening = np.linalg.inv(np.linalg.cholesky(np.where(seen & seen.mT, covariance, identity)))
    whitening *= seen
    return whitening, tables.bispectra.through(whitening * beam.mT)


def _by_multipole(tables: BispectrumTables, values: Array | float, what: str) -> Array:
    """A beam or noise spectrum as `(ℓ, field, 1)`."""
    size, fields, _ = tables.spectra.shape
    rows = np.atleast_2d(values if np.ndim(values) else np.full(size, values))
    if rows.shape[1] < size or not np.isfinite(rows).all():
        raise InputError(f"The {what} has gaps: give a finite value at each ℓ ≤ {tables.lmax}.")
    return np.broadcast_to(rows[:fields, :size], (fields, size)).T[..., None].astype(np.float64)
