"""Emission that follows a map at large scales, and is free in its law and its details."""

import numpy as np

from cmbforge.simulations.beams import Beams, gaussian_beam
from cmbforge.simulations.conventions import Array, lmax_of, multipoles, nside_of
from cmbforge.simulations.galaxy import Foreground
from cmbforge.simulations.galaxy.clouds import coloured, with_unit_power
from cmbforge.simulations.galaxy.laws import PowerLaw
from cmbforge.simulations.priors import Parameters, Prior, Priors
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.sphere.pseudo_spectra import pseudo_coefficients, pseudo_spectra
from cmbforge.simulations.sphere.transform import synthesise

MISMATCH = LogUniform(0.01, 0.5)  # of the sky from the map, as a fraction of its rms
RESOLVED = 0.5  # the least b_ℓ at which the map's spectrum is believed
SLOPES = (-4.0, -2.0)  # of C_ℓ, between which the map's is continued
BRIGHTNESS_ARCMIN = 900.0
FAINTEST = 0.02  # of the local power, over its median


class Traced(Foreground):
    """The map, plus a random part that has its spectrum and is bright where it is.

    The random part makes up the scales that the map does not resolve, and `mismatch` of the rest.

    Args:
        coefficients: The map's, in µK_CMB at the law's pivot, `(field, mode)`.
        resolution: The map's own beam, `(field, ℓ)`. It is zero where the map says nothing.
        law: How it changes with frequency.
        amplitude: The prior of the factor on it all.
        mask: True where the sky is kept, `(cell,)`.
    """

    def __init__(
        self, coefficients: Array, resolution: Array, law: PowerLaw, amplitude: Prior, mask: Array
    ) -> None:
        self.law, self.nside = law, nside_of(mask)
        self.nuisances = Priors({"amplitude": amplitude, "mismatch": MISMATCH}) | law.priors
        self.pattern = synthesise(coefficients[None].astype(np.float32), self.nside)
        self.brightness = with_unit_power(_local_rms(self.pattern[0]), mask)
        self.unresolved = (1 - resolution**2).clip(0)
        (measured,) = pseudo_spectra(self.pattern * mask, lmax_of(coefficients)) / mask.mean()
        self.spectra = np.stack(list(map(_power_law, measured, resolution, strict=True)))

    def draw(self, nuisances: Parameters, beams: Beams, *, rng: np.random.Generator) -> Array:
        fields, length = self.spectra.shape
        shares = self.unresolved + nuisances["mismatch"][:, None, None] ** 2
        white = rng.standard_normal((beams.count, fields, length**2), np.float32)
        patterns = synthesise(coloured(white, self.spectra * shares), self.nside)
        patterns *= self.brightness
        patterns += self.pattern
        patterns *= nuisances["amplitude"][:, None, None]
        return beams.smooth(self.law.spread(patterns[:, None], nuisances, beams.bands, rng))


def _local_rms(maps: Array) -> Array:
    """Of `(field, cell)`, smoothed: `(cell,)`."""
    power = np.square(maps).sum(axis=0)[None, None]
    lmax = 2 * nside_of(maps)
    smoothing = gaussian_beam(BRIGHTNESS_ARCMIN, lmax)[0, multipoles(lmax)]
    smooth = synthesise(pseudo_coefficients(power, lmax) * smoothing, nside_of(maps))[0, 0]
    return np.asarray(np.sqrt(smooth.clip(FAINTEST * np.median(power) + 1e-30)), np.float32)


def _power_law(measured: Array, resolution: Array) -> Array:
    """The one that fits a C_ℓ, `(ℓ,)`, less its beam."""
    ell = np.arange(len(measured))
    known = (ell > 1) & (resolution >= RESOLVED) & (measured > 0)
    if known.sum() < 2:
        return np.zeros(len(ell))
    place, power = np.log(ell[known]), np.log(measured[known] / resolution[known] ** 2)
    slope = np.clip(np.polyfit(place, power, 1)[0], *SLOPES)
    return np.asarray(np.exp(np.mean(power - slope * place)) * ell.clip(1) ** slope * (ell > 1))
