"""Random fields from which a Galaxy is made."""

from functools import cache

import numpy as np

from cmbforge.simulations.conventions import Array, multipoles
from cmbforge.simulations.sphere.masks import directions
from cmbforge.simulations.sphere.transform import synthesise

DISC_THICKNESS = 0.06  # in sin b
CLOUD_SLOPE = -3.0  # of the C_ℓ of the logarithm of the brightness
RIPPLE_STEP = 0.4  # in ln ℓ, between independent departures from a power law


def wandering(nside: int, slopes: Array, rng: np.random.Generator) -> Array:
    """Gaussian maps of unit variance with C_ℓ ∝ (ℓ + 1)^slope, `(slope, cell)`."""
    ell = np.arange(3 * nside)
    spectra = (ell + 1.0) ** slopes[:, None]
    spectra *= 4 * np.pi / (spectra @ (2 * ell + 1))[:, None]
    white = rng.standard_normal((len(slopes), 1, len(ell) ** 2), np.float32)
    return synthesise(coloured(white, spectra[:, None]), nside)[:, 0]


def coloured(white: Array, spectra: Array) -> Array:
    """Coefficients `(..., mode)` of unit variance, given the C_ℓ `(..., ℓ)`."""
    roots = np.sqrt(spectra).astype(np.float32)
    scaled: Array = white * roots.take(multipoles(spectra.shape[-1] - 1), axis=-1)
    return scaled


@cache
def disc(nside: int) -> Array:
    """The column through a flat slab, 1 / sin |b|, which is capped in the plane; `(cell,)`."""
    column: Array = 1 / (np.abs(directions(nside)[2], dtype=np.float32) + DISC_THICKNESS)
    return column


def ripples(lmax: int, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Smooth random curves in ln ℓ, of unit variance; `(*shape, ℓ)`."""
    place = np.log(np.arange(lmax + 1).clip(1)) / RIPPLE_STEP
    bumps = np.exp(-((place - np.arange(place[-1] + 2)[:, None]) ** 2))
    curves: Array = rng.standard_normal((*shape, len(bumps))) @ bumps
    return np.asarray(curves / np.linalg.norm(bumps, axis=0))


def with_unit_power(brightness: Array, mask: Array) -> Array:
    """`(..., cell)`, scaled so that its mean square over the kept sky is 1."""
    power = np.square(brightness[..., mask]).mean(axis=-1, keepdims=True)
    return np.asarray(brightness / np.sqrt(power))
