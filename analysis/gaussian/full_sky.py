"""An experiment as the spectra of one full-sky map with isotropic noise."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cmbforge.analysis.gaussian.nuisances import silent, templates
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra, invert
from cmbforge.analysis.gaussian.spare_modes import SpareModes
from cmbforge.simulations.conventions import Array, multipoles
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.least_squares import LARGEST_EXACT_NSIDE, analyse, analysis_noise
from cmbforge.simulations.sphere.rings import spin_groups
from cmbforge.simulations.sphere.transform import synthesise

ROUNDING = 1e-13  # of a map's variance: the white noise that single precision adds
AUDIBLE = 1e3  # times that noise: a fainter signal is left out
FAINTEST_BEAM = 1e-20  # that is divided out of a multipole which holds noise alone


def signal_variance(spectra: SkySpectra, channel: Channel) -> Array:
    """The signal's variance in one cell, in µK², averaged over the prior, `(field,)`. Never 0."""
    power = spectra.mean_power.T * channel.transfer**2
    variance: Array = power @ (2 * np.arange(power.shape[1]) + 1) / (4 * np.pi)
    if len(variance) > 1:
        variance[-2:] = variance[-2:].mean()  # Q and U share E and B equally
    return variance.clip(1e-30)


def rounding_variance(spectra: SkySpectra, instrument: Instrument) -> Array:
    """The white noise that single precision adds to a cell, in µK², `(channel, field)`."""
    variance = np.array([signal_variance(spectra, channel) for channel in instrument.channels])
    for template, foreground in zip(instrument.templates, instrument.foregrounds, strict=True):
        power = np.mean(np.square(template[:, instrument.mask], dtype=float), axis=1)
        variance += np.max(np.square(foreground.nuisances["amplitude"].bounds)) * power.reshape(
            variance.shape
        )
    rounding: Array = ROUNDING * variance
    return rounding


def noise_levels(
    spectra: SkySpectra, instrument: Instrument, rounding_margin: float = 1
) -> tuple[Array, Array]:
    """The white variance of a cell, `(channel, field)`, and the rest, `(channel, field, ℓ)`.

    Uneven noise counts by its mean inverse variance, and rounding `rounding_margin` times over.
    """
    roundings = rounding_margin * rounding_variance(spectra, instrument)
    white, coloured = [], []
    for channel, rounding in zip(instrument.channels, roundings, strict=True):
        variance, spectrum = instrument.noise_sketch(channel)
        white.append(1 / np.mean(1 / (variance[:, instrument.mask] + rounding[:, None]), axis=1))
        coloured.append(spectrum)
    return np.array(white), np.array(coloured)


def mean_noise(instrument: Instrument, channel: Channel) -> Array:
    """The N_ℓ of a channel's maps if no cell is weighted above another, `(field, ℓ)`."""
    variance, coloured = instrument.noise_sketch(channel)
    white = variance[:, instrument.mask].mean(axis=1, keepdims=True)
    spectrum: Array = coloured + white * 4 * np.pi / instrument.mask.size
    return spectrum


def observed_multipoles(instrument: Instrument, lmax: int) -> Array:
    """`(ℓ, field)`. Only T has a monopole and a dipole, if they are not removed."""
    observed = np.ones((lmax + 1, len(instrument.fields)), bool)
    observed[:2] = [
        f == "T" and not instrument.preparation.remove_dipole for f in instrument.fields
    ]
    return observed


def among(read: range | None, lmax: int) -> Array:
    """Whether each multipole is in a range, `(ℓ,)`. None stands for all."""
    ell = np.arange(lmax + 1)
    return ell >= 0 if read is None else (read.start <= ell) & (ell < read.stop)


def is_isotropic(instrument: Instrument) -> bool:
    """Whether the instrument sees the whole sky, and equally well in every direction."""
    return bool(instrument.mask.all()) and instrument.even_noise


@dataclass(frozen=True)
class FullSky:
    """The channels, freed of their beams and averaged with inverse-noise weights at each ℓ.

    That average loses nothing. Its coefficients have the covariance C_ℓ + N_ℓ. A multipole with
    no signal above rounding is given unit variance and zero data, which leaves it out. What the
    average leaves of the channels holds no sky, and measures the amplitudes of the foregrounds.
    An unknown noise level is measured by the multipoles with no signal too, and by `spare_power`.
    """

    spectra: SkySpectra
    instrument: Instrument
    least_squares: bool = True
    """Whether the multipoles and the noise are those of `analyse`, or of an ideal transform."""
    highest: int | None = None
    """The last multipole that is used, if not all that are fitted are."""

    @property
    def lmax(self) -> int:
        """The last multipole that is fitted."""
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
        rounding = rounding_variance(self.spectra, self.instrument)[:, None] * self._cell_area
        audible = signal > AUDIBLE * rounding
        if self.spectra.noise_varies:
            audible |= np.abs(self._beams) > FAINTEST_BEAM
        kept: Array = audible.any(axis=0) & self._trusted
        return kept

    @cached_property
    def noise(self) -> Array:
        """N_ℓ in µK², `(ℓ, field)`."""
        precision = (self._beams**2 / self._channel_noise).sum(axis=0)
        noise: Array = 1 / np.where(self.kept, precision, 1)
        return noise

    @cached_property
    def white_noise(self) -> Array:
        """The part of N_ℓ that is independent from cell to cell, `(ℓ, field)`."""
        white: Array = np.sum(self._weights**2 * self._noise_parts[0], axis=0)
        return white

    @property
    def residual_templates(self) -> Array:
        """What `measure` may leave of the foregrounds, at one σ, `(template, field, mode)`."""
        _, spread, root = self._foregrounds
        return np.tensordot(root.T, self.average(spread), 1)

    def covariance(self, points: Array) -> Array:
        """From `(..., parameter)` to C_ℓ + N_ℓ, `(..., ℓ, field, field)`."""
        total = self._restrict(self.spectra(points))
        total += self.noise[..., None] * np.eye(self.kept.shape[1])
        if self.spectra.noise_varies:
            total += np.multiply.outer(self.spectra.noise_excess(points), self._adjustable)
        return total

    def slopes(self, point: Array) -> Array:
        """The derivatives of `covariance` at one point, `(parameter, ℓ, field, field)`."""
        slopes = self._restrict(self.spectra.derivatives(point))
        if self.spectra.noise_varies:
            slopes += np.multiply.outer(self.spectra.noise_slopes(point), self._adjustable)
        return slopes

    @cached_property
    def spare(self) -> SpareModes | None:
        """What an exact fit leaves of a map, in T and in polarisation, if that is of any use."""
        instrument = self.instrument
        is_exact = instrument.lmax == self.lmax and instrument.nside <= LARGEST_EXACT_NSIDE
        if not (self.spectra.noise_varies and is_exact) or instrument.foregrounds:
            return None
        (white,), (fixed,) = (
            noise_levels(self.spectra, i)[0] for i in (instrument, silent(instrument))
        )
        fitted = [(self.lmax + 1) ** 2 - 4 * (field != "T") for field in instrument.fields]
        left = instrument.mask.size - np.array(fitted)
        groups = spin_groups(len(left))
        rows = [(left[g].sum(), white[g].mean(), (white - fixed)[g].mean()) for g in groups]
        return SpareModes(*np.transpose(rows))

    def spare_power(self, maps: Array) -> Array:
        """The sums of the squares of the `spare` modes, `(sample, group)`."""
        rest = maps - synthesise(analyse(maps, self.lmax), self.instrument.nside)
        squares = np.square(rest, dtype=float).sum(axis=-1)
        return np.column_stack([squares[:, g].sum(axis=1) for g in spin_groups(maps.shape[1])])

    def average(self, coefficients: Array) -> Array:
        """From `(..., channel, field, mode)` to `(..., field, mode)`."""
        average: Array = np.einsum("...cfm,cfm->...fm", coefficients, _by_mode(self._weights))
        return average

    def measure(self, maps: Array) -> Array:
        """From `(sample, channel × field, cell)` to the average, `(sample, field, mode)`.

        Foregrounds are taken out, at the amplitudes that the prior and the differences between
        the channels give.
        """
        coefficients = self._analyse(maps)
        if not self.instrument.foregrounds:
            return self.average(coefficients)
        mean, spread, root = self._foregrounds
        coefficients = coefficients - mean
        amplitudes = self._overlap(coefficients, spread) @ root @ root.T
        cleaned: Array = self.average(coefficients - np.tensordot(amplitudes, spread, 1))
        return cleaned

    def information(self, point: Array, read: range | None = None) -> Array:
        """The Fisher matrix at one point, `(parameter, parameter)`, with the foregrounds known.

        It is that of the multipoles `read`, by default all.
        """
        precision, _ = invert(self.covariance(point))
        change = precision @ self.slopes(point)
        modes = self.modes * among(read, self.lmax)
        matrix: Array = np.einsum("l,alij,blji->ab", modes / 2, change, change)
        if self.spare:
            matrix += self.spare.information(self.spectra, point)
        return matrix

    @cached_property
    def _adjustable(self) -> Array:
        """The part of N_ℓ that the noise level multiplies, `(ℓ, field, field)`."""
        fixed = replace(self, instrument=silent(self.instrument))._channel_noise
        noise = np.sum(self._weights**2 * (self._channel_noise - fixed), axis=0)
        matrices: Array = noise[..., None] * np.eye(noise.shape[1])
        return matrices

    def _restrict(self, spectra: Array) -> Array:
        pairs = self.kept[:, :, None] & self.kept[:, None, :]
        restricted: Array = spectra[..., : self.lmax + 1, :, :] * pairs
        return restricted

    def _analyse(self, maps: Array) -> Array:
        """From `(sample, channel × field, cell)` to `(sample, channel, field, mode)`."""
        shape = (len(self.instrument.channels), len(self.instrument.fields))
        coefficients = analyse(maps.reshape(-1, shape[1], maps.shape[-1]), self.lmax)
        return coefficients.reshape(len(maps), *shape, -1)

    def _overlap(self, coefficients: Array, spread: Array) -> Array:
        """The products, in σ², of the templates' differences between channels with each sample."""
        differences = spread - _by_mode(self._beams) * self.average(spread)[:, None]
        differences *= _by_mode(self._trusted / self._channel_noise)
        return np.tensordot(coefficients, differences, ((1, 2, 3), (1, 2, 3)))

    @cached_property
    def _foregrounds(self) -> tuple[Array, Array, Array]:
        """`templates` as coefficients, and a root of the covariance left in their amplitudes."""
        mean, spread = templates(self.instrument)
        coefficients = self._analyse(np.concatenate([mean[None], spread]))
        strengths, axes = np.linalg.eigh(self._overlap(coefficients[1:], coefficients[1:]))
        return coefficients[0], coefficients[1:], axes / np.sqrt(1 + strengths.clip(0))

    @property
    def _cell_area(self) -> float:
        return 4 * np.pi / self.instrument.mask.size

    @property
    def _trusted(self) -> Array:
        """`(ℓ, field)`."""
        trusted = observed_multipoles(self.instrument, self.lmax)
        if self.highest is not None:
            trusted[self.highest + 1 :] = False
        return trusted

    @cached_property
    def _beams(self) -> Array:
        """`(channel, ℓ, field)`."""
        return np.stack([ch.transfer.T[: self.lmax + 1] for ch in self.instrument.channels])

    @cached_property
    def _weights(self) -> Array:
        """`(channel, ℓ, field)`."""
        weights: Array = self._beams / self._channel_noise * self.noise * self.kept
        return weights

    @property
    def _channel_noise(self) -> Array:
        """`(channel, ℓ, field)`."""
        noise: Array = self._noise_parts.sum(axis=0)
        return noise

    @cached_property
    def _noise_parts(self) -> Array:
        """The white and the coloured, `(2, channel, ℓ, field)`."""
        unit = np.full((len(self.instrument.fields), self.lmax + 1), self._cell_area)
        if self.least_squares:
            unit = np.maximum(unit / 2, analysis_noise(self.instrument.nside, self.lmax, len(unit)))
        white, coloured = noise_levels(self.spectra, self.instrument)
        return np.stack([white[..., None] * unit, coloured[..., : self.lmax + 1]]).mT


def _by_mode(values: Array) -> Array:
    """From `(..., ℓ, field)` to `(..., field, mode)`."""
    return values.mT[..., multipoles(values.shape[-2] - 1)]
