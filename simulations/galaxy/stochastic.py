"""Dust and synchrotron that are drawn afresh for each sky, and need no file.

Each layer of emission is a Gaussian field with a power-law spectrum, times a brightness that is
log-normal and rises toward the plane. It has an emission law of its own, which varies over the sky.
"""

import numpy as np

from cmbforge.simulations.beams import Beams
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array, Fields, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.galaxy import Foreground
from cmbforge.simulations.galaxy.clouds import (
    CLOUD_SLOPE,
    coloured,
    disc,
    ripples,
    wandering,
    with_unit_power,
)
from cmbforge.simulations.galaxy.laws import DUST, SYNCHROTRON
from cmbforge.simulations.polarisation import turn_maps
from cmbforge.simulations.priors import Parameters, Prior, Priors
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.sphere.masks import galactic_mask
from cmbforge.simulations.sphere.transform import synthesise

PIVOT_MULTIPOLE = 80
USUAL_CUT_DEG = 20  # for which the amplitudes' priors are stated
SHARED_CLOUDS = 0.5  # the correlation between the logarithms of the two brightnesses
MEAN_INTENSITY = 2.0  # over its rms


class Galaxy(Foreground):
    """`docs/galaxy.md` lists its nuisances.

    Args:
        fields: Those of each channel.
        mask: True where the sky is kept, `(cell,)`. The amplitudes are D_80^BB over that sky, in
            µK²_CMB at 353 and 23 GHz. Their priors follow how near the plane it lies.
        layers: The number of layers of dust along the line of sight.
    """

    def __init__(self, fields: Fields, mask: Array, layers: int = 3) -> None:
        if layers < 1:
            raise InputError(f"A Galaxy cannot have {layers} layers of dust: give 1 or more.")
        self.fields, self.mask, self.layers = fields, mask, layers
        self.nside = nside_of(mask)
        column = np.square(disc(self.nside), dtype=float)
        usual = column[galactic_mask(self.nside, USUAL_CUT_DEG)].mean()
        nearness = float(f"{column[mask].mean() / usual:.2g}")
        dust = self._emitter(LogUniform(3 * nearness, 400 * nearness), (-1.0, 0.3), (1.2, 3.0))
        synchrotron = self._emitter(LogUniform(0.3, 50 * nearness), (-1.5, 0.0), (1.0, 5.0))
        turn = Priors({"angle": (-0.3, 0.3)} if fields != "T" else {})
        self.nuisances = Priors(
            {f"dust_{name}": prior for name, prior in (dust | DUST.priors | turn).items()}
            | {f"synchrotron_{k}": v for k, v in (synchrotron | SYNCHROTRON.priors).items()}
            | {"correlation": (-0.2, 0.6)}
        )

    def _emitter(
        self, amplitude: Prior, slope: tuple[float, float], e_to_b: tuple[float, float]
    ) -> Priors:
        intensity = Priors({"t_to_e": LogUniform(10, 300), "te": (-0.1, 0.6)})
        shape = {"ripple": (0, 0.3), "clumping": (0.1, 0.9), "disc": (0.2, 1.4)}
        spectrum = Priors({"amplitude": amplitude, "slope": slope, "e_to_b": e_to_b})
        return spectrum | Priors(shape) | (intensity if "T" in self.fields else Priors())

    def draw(self, nuisances: Parameters, beams: Beams, *, rng: np.random.Generator) -> Array:
        return beams.smooth(self.emission(nuisances, beams, rng=rng))

    def emission(self, nuisances: Parameters, beams: Beams, *, rng: np.random.Generator) -> Array:
        """What `draw` gives before the beams, `(sample, channel, field, cell)` in µK_CMB."""
        dust, synchrotron = (_named(nuisances, prefix) for prefix in ("dust_", "synchrotron_"))
        count, lmax = beams.count, min(beams.lmax, 3 * self.nside - 1)
        shape = (count, self.layers + 1, len(self.fields), (lmax + 1) ** 2)
        white = rng.standard_normal(shape, np.float32)
        shares = np.sqrt(rng.dirichlet(np.ones(self.layers), count)).astype(np.float32)
        white[:, :-1] *= shares[..., None, None]
        white[:, -1] = _correlated(
            white[:, -1], white[:, :-1].sum(axis=1), nuisances["correlation"]
        )
        clouds = wandering(self.nside, np.full(2 * count, CLOUD_SLOPE), rng).reshape(2, count, -1)
        clouds[1] = _correlated(clouds[1], clouds[0], np.full(count, SHARED_CLOUDS))

        of_dust = self._patterns(white[:, :-1], clouds[0], shares, dust, rng)
        if "angle" in dust:  # a net EB, which real dust may have
            turn_maps(of_dust.swapaxes(0, 1), dust["angle"])
        of_synchrotron = self._patterns(white[:, -1:], clouds[1], np.ones(1), synchrotron, rng)
        emission = DUST.spread(of_dust, dust, beams.bands, rng)
        emission += SYNCHROTRON.spread(of_synchrotron, synchrotron, beams.bands, rng)
        return emission

    def _patterns(
        self, white: Array, cloud: Array, shares: Array, own: Parameters, rng: np.random.Generator
    ) -> Array:
        """From `(sample, layer, field, mode)` to maps at the pivot, whose rms are as `shares`."""
        spectra = self._spectra(own, int(np.sqrt(white.shape[-1])) - 1, rng)
        if self.fields == "TQU":
            white[:, :, 0] = _correlated(white[:, :, 0], white[:, :, 1], own["te"])
        coefficients = coloured(white, spectra[:, None])
        maps = synthesise(coefficients.reshape(-1, *white.shape[2:]), self.nside)
        maps = maps.reshape(*white.shape[:3], -1)
        if "T" in self.fields:  # which is positive
            variance = spectra[:, 0] @ (2 * np.arange(spectra.shape[-1]) + 1) / (4 * np.pi)
            mean = (MEAN_INTENSITY * np.sqrt(variance)[:, None] * shares)[..., None].clip(1e-30)
            maps[:, :, 0] = mean * np.exp(maps[:, :, 0] / mean - 0.5 / MEAN_INTENSITY**2)
        logarithm = own["clumping"][:, None] * cloud + own["disc"][:, None] * np.log(
            disc(self.nside)
        )
        maps *= with_unit_power(np.exp(logarithm, dtype=np.float32), self.mask)[:, None, None]
        return maps

    def _spectra(self, own: Parameters, lmax: int, rng: np.random.Generator) -> Array:
        """C_ℓ, `(sample, field, ℓ)`."""
        ell, fields = np.arange(lmax + 1).clip(1), HARMONIC_FIELDS[self.fields]
        power_law = own["amplitude"][:, None] * (ell / PIVOT_MULTIPOLE) ** own["slope"][:, None]
        power_law *= 2 * np.pi / (ell * (ell + 1)) * (ell > 1)
        e_to_b = own["e_to_b"]
        over_b = {"T": e_to_b * own.get("t_to_e", 0), "E": e_to_b, "B": np.ones_like(e_to_b)}
        curves = ripples(lmax, (len(power_law), len(fields) + 1), rng)
        departures = own["ripple"][:, None, None] * (curves[:, 1:] + curves[:, :1]) / np.sqrt(2)
        ratios = np.stack([over_b[field] for field in fields], axis=1)[..., None]
        spectra: Array = power_law[:, None] * ratios * np.exp(departures)
        return spectra


def _named(values: Parameters, prefix: str) -> Parameters:
    return {k.removeprefix(prefix): own for k, own in values.items() if k.startswith(prefix)}


def _correlated(own: Array, other: Array, correlation: Array) -> Array:
    """Of two independent fields of one variance, `(sample, ...)`, a third that follows `other`."""
    correlation = correlation.astype(np.float32).reshape(-1, *[1] * (own.ndim - 1))
    return np.asarray(correlation * other + np.sqrt(1 - correlation**2) * own)
