"""An experiment as the spectra of one full-sky map with isotropic noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cmbforge.analysis.sky_spectra import SkySpectra, invert
from cmbforge.simulations.conventions import Array, multipoles
from cmbforge.simulations.harmonics import cross_spectra
from cmbforge.simulations.instrument import Channel, Instrument
from cmbforge.simulations.least_squares import LARGEST_EXACT_NSIDE, analyse, analysis_noise

ROUNDING = 1e-13  # of a map's variance: the white noise that single precision adds
AUDIBLE = 1e3  # times that noise: a fainter signal is left out


def signal_variance(spectra: SkySpectra, channel: Channel) -> Array:
    """The signal's variance in one cell, in µK², averaged over the prior, `(field,)`. Never 0."""
    power = spectra.mean_power.T * channel.transfer**2
    variance: Array = power @ (2 * np.arange(power.shape[1]) + 1) / (4 * np.pi)
    if len(variance) > 1:
        variance[-2:] = variance[-2:].mean()  # Q and U share E and B equally
    return variance.clip(1e-30)


def is_isotropic(instrument: Instrument) -> bool:
    """Whether the instrument sees the whole sky, and equally well in every direction."""
    return bool(instrument.mask.all()) and instrument.even_noise


@dataclass(frozen=True)
class FullSky:
    """The channels, freed of their beams and averaged with inverse-noise weights at each ℓ.

    That average loses nothing. Its coefficients have the covariance C_ℓ + N_ℓ. A multipole with
    no signal above rounding is given unit variance and zero data, which leaves it out.
    """

    spectra: SkySpectra
    instrument: Instrument
    least_squares: bool = True
    """Whether the multipoles and the noise are those of `analyse`, or of an ideal transform."""

    @property
    def lmax(self) -> int:
        nside = self.instrument.nside
        iterative = self.least_squares and nside > LARGEST_EXACT_NSIDE
        return min(self.instrument.lmax, 2 * nside if iterative else 3 * nside - 1)

    @property
    def modes(self) -> Array:
        """2ℓ + 1."""
        return 2 * np.arange(self.lmax + 1) + 1

    @cached_property
    def kept(self) -> Array:
        """Which multipoles are used, `(ℓ, field)`."""
        signal = self.spectra.mean_power[: self.lmax + 1] * self._beams**2
        rounding = self._rounding[:, None] * 4 * np.pi / self.instrument.mask.size
        kept: Array = (signal > AUDIBLE * rounding).any(axis=0)
        kept[:2] &= [
            field == "T" and not self.instrument.preparation.remove_dipole
            for field in self.instrument.fields
        ]
        return kept

    @cached_property
    def noise(self) -> Array:
        """N_ℓ in µK², `(ℓ, field)`."""
        precision = (self._beams**2 / self._channel_noise).sum(axis=0)
        noise: Array = 1 / np.where(self.kept, precision, 1)
        return noise

    def covariance(self, points: Array) -> Array:
        """From `(..., parameter)` to C_ℓ + N_ℓ, `(..., ℓ, field, field)`."""
        total = self._restrict(self.spectra(points))
        total += self.noise[..., None] * np.eye(self.kept.shape[1])
        return total

    def measure(self, maps: Array) -> Array:
        """The spectra of `(sample, channel × field, cell)`, `(sample, ℓ, field, field)`."""
        weights = self._beams / self._channel_noise * self.noise * self.kept
        ell = multipoles(self.lmax)
        channels = np.split(maps, len(weights), axis=1)
        coefficients = [
            analyse(channel, self.lmax) * weight[ell].T
            for channel, weight in zip(channels, weights, strict=True)
        ]
        return cross_spectra(sum(coefficients[1:], coefficients[0]))

    def information(self, point: Array) -> Array:
        """The Fisher matrix at one point, `(parameter, parameter)`."""
        precision, _ = invert(self.covariance(point))
        change = precision @ self._restrict(self.spectra.derivatives(point))
        matrix: Array = np.einsum("l,alij,blji->ab", self.modes / 2, change, change)
        return matrix

    def _restrict(self, spectra: Array) -> Array:
        pairs = self.kept[:, :, None] & self.kept[:, None, :]
        restricted: Array = spectra[..., : self.lmax + 1, :, :] * pairs
        return restricted

    @cached_property
    def _beams(self) -> Array:
        """`(channel, ℓ, field)`."""
        return np.stack([ch.transfer.T[: self.lmax + 1] for ch in self.instrument.channels])

    @cached_property
    def _rounding(self) -> Array:
        """`(channel, field)`."""
        variances = [signal_variance(self.spectra, ch) for ch in self.instrument.channels]
        rounding: Array = ROUNDING * np.array(variances)
        return rounding

    @cached_property
    def _channel_noise(self) -> Array:
        """`(channel, ℓ, field)`. Uneven noise counts by its mean inverse variance."""
        instrument = self.instrument
        unit: Array | float = 4 * np.pi / instrument.mask.size
        if self.least_squares:
            unit = np.maximum(
                unit / 2, analysis_noise(instrument.nside, self.lmax, len(instrument.fields))
            )
        noises = []
        for channel, rounding in zip(instrument.channels, self._rounding, strict=True):
            variance, spectrum = instrument.noise_sketch(channel)
            white = 1 / np.mean(1 / (variance[:, instrument.mask] + rounding[:, None]), axis=1)
            noises.append((white[:, None] * unit + spectrum[:, : self.lmax + 1]).T)
        return np.stack(noises)
