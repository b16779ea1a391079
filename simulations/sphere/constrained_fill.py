"""Gaps in a map filled with a constrained realisation of the map's own spectrum."""

import numpy as np
import scipy

from cmbforge.simulations.conventions import Array, lmax_of, multipoles, nside_of
from cmbforge.simulations.sphere.pseudo_spectra import pseudo_spectra
from cmbforge.simulations.sphere.rings import spin_groups
from cmbforge.simulations.sphere.transform import adjoint, synthesise

_LIKE_POWER = 2
_MOST_PASSES = 20
_SETTLED = 0.1  # change in log C_ℓ between passes
_SMOOTHING = 1.5  # in ℓ
_HIGHEST_DEGREE = 6
_WORST_FIT = 1.6  # χ² for each multipole
_DYNAMIC_RANGE = 1e8
_TOLERANCE = 0.003  # in σ of a mode. At 0.1 an amplitude comes out 1 σ high
_MOST_ITERATIONS = 1000


def fill_gaps(
    maps: Array, kept: Array, white: Array, *, twice: bool = False, dipole: bool = True
) -> Array:
    """`(field, cell)` as `(fill, field, cell)`, with the cells that are not kept replaced unread.

    The fill is a draw from a Gaussian sky conditioned on the kept cells (Hoffman & Ribak 1991),
    made from the unit normal deviates `white`, `(field, mode)`, and band-limited as they are. Its
    spectrum is measured on the kept sky and then on the filled one until it settles, so it pulls
    toward no model. A Wiener fill would lack power and a zero fill would ring. With `twice` there
    is a second fill, from the deviates' negatives. Without `dipole` the sky is known to have no
    ℓ < 2, and the fill adds none.
    """
    cut = np.where(kept, maps, 0)
    groups = [_fill(cut[rows], kept, white[rows], twice, dipole) for rows in spin_groups(len(maps))]
    return np.concatenate(groups, axis=1)


def is_as_smooth(maps: Array, filled: Array, band: int) -> bool:
    """Whether the maps are whole, and at no ℓ much brighter than they are with the gaps filled."""
    if not np.isfinite(maps).all():
        return False
    return bool(
        np.all(_smooth_spectrum(maps, band) <= _LIKE_POWER * _smooth_spectrum(filled, band))
    )


def _fill(cut: Array, kept: Array, white: Array, twice: bool, dipole: bool) -> Array:
    if not cut.any():
        return np.array([cut] * (1 + twice))
    offset = cut[:, kept].mean() if dipole and len(cut) == 1 else 0.0
    cut = np.where(kept, cut - offset, 0)
    band = lmax_of(white)
    spectrum = _smooth_spectrum(cut, band) / kept.mean()
    for _ in range(_MOST_PASSES):
        if len(cut) == 1 and not dipole:
            spectrum[:, :2] = spectrum[:, 2:].min()
        fills = [_constrained(cut, kept, white, spectrum)]
        used, spectrum = spectrum, _smooth_spectrum(fills[0], band)
        if np.abs(np.log(spectrum / used)[:, 2:]).max() < _SETTLED:
            break
    if twice:
        fills.append(_constrained(cut, kept, -white, used))
    return np.add(fills, offset)


def _constrained(cut: Array, kept: Array, white: Array, spectrum: Array) -> Array:
    # The spectrum's floor stands for noise and for all that lies beyond the band.
    ell, floor = multipoles(lmax_of(white)), spectrum[:, 2:].min()
    deviation = np.sqrt(np.maximum(spectrum - floor, 0))[:, ell]
    noise = np.sqrt(floor * kept.size / (4 * np.pi))
    draw = _to_map(np.sqrt(spectrum)[:, ell] * white, kept)
    return np.where(kept, cut, draw + _wiener_filter(cut - draw, kept, deviation, noise))


def _smooth_spectrum(maps: Array, band: int) -> Array:
    """`(field, ℓ)`, with as little of the sky's chance ups and downs as its shape allows.

    A fill that followed those would count them twice, and widen the scatter of every estimate.
    """
    spectrum = pseudo_spectra(maps, band)
    ell = np.arange(2, band + 1)
    flattening = (ell + 0.5) ** 2
    smooth = np.array([_smooth(ell, own) for own in spectrum[:, 2:] * flattening]) / flattening
    smooth = np.hstack([np.maximum(spectrum[:, :2], smooth[:, :1]), smooth])
    floored: Array = np.maximum(smooth, smooth.max() / _DYNAMIC_RANGE)
    return floored


def _smooth(ell: Array, power: Array) -> Array:
    """The simplest polynomial in √ℓ that fits the logarithm, or a running mean if none does."""
    running: Array = scipy.ndimage.gaussian_filter1d(power, _SMOOTHING)
    if len(ell) < 2 * _HIGHEST_DEGREE or not power.all():
        return running
    half_modes = ell + 0.5
    unbiased = np.log(power * half_modes) - scipy.special.digamma(half_modes)
    weights = scipy.special.polygamma(1, half_modes) ** -0.5
    fits = np.array(
        [
            np.polynomial.Chebyshev.fit(ell**0.5, unbiased, degree, w=weights)(ell**0.5)
            for degree in range(_HIGHEST_DEGREE + 1)
        ]
    )
    misfits = np.sum((weights * (fits - unbiased)) ** 2, axis=1)
    best = np.argmin(misfits + np.log(2 * half_modes.sum()) * np.arange(len(fits)))
    return np.exp(fits[best]) if misfits[best] < _WORST_FIT * len(ell) else running


def _wiener_filter(maps: Array, kept: Array, deviation: Array, noise: float) -> Array:
    """The mean signal given the kept cells, for modes of these deviations under white noise.

    Each mode is solved for in units of its own error. A tolerance relative to the whole would be
    met by the strong modes alone, and leave a seam that outshines a smooth map's small scales.
    """
    prior = noise**2 / (noise**2 + deviation**2 * kept.sum() / (4 * np.pi))
    scale = (deviation / noise * np.sqrt(prior)).astype(np.float32)

    def project(values: Array) -> Array:
        masked = (values * kept).astype(np.float32)
        return np.ravel(scale * adjoint(masked[None], lmax_of(scale))[0])

    def to_map(unknowns: Array) -> Array:
        return _to_map((scale * unknowns.reshape(scale.shape)).astype(np.float32), kept)

    precision = scipy.sparse.linalg.LinearOperator(
        (scale.size,) * 2, lambda x: prior.ravel() * x + project(to_map(x)), dtype=np.float64
    )
    unknowns, _ = scipy.sparse.linalg.cg(
        precision,
        project(maps / noise).astype(np.float64),
        rtol=0,
        atol=_TOLERANCE * np.sqrt(scale.size),
        maxiter=_MOST_ITERATIONS,
    )
    return noise * to_map(unknowns)


def _to_map(coefficients: Array, like: Array) -> Array:
    maps: Array = synthesise(coefficients[None], nside_of(like))[0]
    return maps
