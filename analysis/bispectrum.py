"""The local bispectrum, and the Fisher bound on f_NL."""

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.nongaussian.fisher import radial_fisher
from cmbforge.simulations.nongaussian.tables import RadialTables


def reduced_bispectrum(tables: RadialTables, ell_1: int, ell_2: int, ell_3: int) -> Array:
    """b = 2 ∫ r² (αββ + βαβ + ββα) dr at f_NL = 1, `(field, field, field)` in µK³."""
    a1, a2, a3 = tables.alpha[[ell_1, ell_2, ell_3]]
    b1, b2, b3 = tables.beta[[ell_1, ell_2, ell_3]]
    terms = np.array([(a1, b1, b1), (b2, a2, b2), (b3, b3, a3)])
    bispectrum: Array = 2 * np.einsum("pxr,pyr,pzr,r->xyz", *terms, tables.volumes)
    return bispectrum


def fnl_fisher_sigma(
    tables: RadialTables, transfer: Array | None = None, noise: Array | None = None
) -> float:
    """The smallest σ(f_NL) of an unbiased estimator near f_NL = 0, on the full, unlensed sky.

    `transfer` is the beam and pixel window, and `noise` is N_ℓ in µK², not deconvolved. Each is
    `(field, lmax + 1)` over the tables' fields (a row for B is ignored), or one row for them all.
    A transfer of zero leaves that ℓ out. For a cut sky, divide the result by √f_sky.
    """
    _, alpha, beta = whitened_filters(tables, transfer, noise)
    return float(radial_fisher(alpha, beta).sum() ** -0.5)


def whitened_filters(
    tables: RadialTables, transfer: Array | None, noise: Array | None
) -> tuple[Array, Array, Array]:
    """The matrices that whiten observed coefficients, and α r² dr and β of the whitened sky.

    The first is `(ℓ, field, field)` and the others `(ℓ, field, radius)`. All are zero at ℓ < 2.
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
    alpha = whitening @ (beam * tables.alpha) * tables.volumes
    return whitening, alpha, whitening @ (beam * tables.beta)


def _by_multipole(tables: RadialTables, values: Array | float, what: str) -> Array:
    """A beam or noise spectrum as `(ℓ, field, 1)`."""
    size, fields, _ = tables.spectra.shape
    rows = np.atleast_2d(values if np.ndim(values) else np.full(size, values))
    if rows.shape[1] < size or not np.isfinite(rows).all():
        raise InputError(f"The {what} has gaps: give a finite value at each ℓ ≤ {tables.lmax}.")
    return np.broadcast_to(rows[:fields, :size], (fields, size)).T[..., None].astype(np.float64)
