"""The information limit of an experiment."""

from dataclasses import dataclass, replace

import numpy as np

from cmbforge.analysis.bounds.spectral_information import spectral_information
from cmbforge.analysis.gaussian.aliasing import aliases_evenly, is_aliased
from cmbforge.analysis.gaussian.cut_sky import CutSky
from cmbforge.analysis.gaussian.full_sky import FullSky, is_isotropic
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.noise.white import WhiteNoise
from cmbforge.simulations.priors import Priors

SLIGHT_ALIASING = 1.1  # the factor by which it widens σ


@dataclass(frozen=True)
class FisherBound:
    sigma: dict[str, float]
    """At the centre of the prior, marginal over the other parameters and the nuisances.

    It is inf for a parameter that the maps do not show, and NaN where no figure can be given.
    """
    method: str
    """How it was found, or why it was not, as a phrase."""
    ceiling: Array
    """A sure upper limit, `(parameter,)`, on the information about each parameter, averaged
    over the prior with the weights of `taper`. The leak test rests on it."""
    best_scores: dict[str, float] | None = None
    """The lowest `mae` and highest `r2` that the prior allows, where σ is the same all over it."""

    @property
    def has_figure(self) -> bool:
        return not np.isnan(list(self.sigma.values())).any()


def taper(priors: Priors, points: Array) -> Array:
    """Weights `(sample, parameter)` of mean 1 that fall smoothly to 0 at the prior's edges."""
    weights: Array = 2 * np.sin(np.pi * (points - priors.low) / (priors.high - priors.low)) ** 2
    return weights


def gaussian_bound(
    spectra: SkySpectra, instrument: Instrument, pixels: CutSky | None
) -> FisherBound:
    """From the pixel covariance if there is one, and otherwise from the spectra."""
    approximations, names = [], spectra.priors.names
    ceiling = _ceiling(spectra, instrument)
    if pixels is None:
        sigma = marginal_sigma(spectral_information(spectra, instrument))
        source = f"the full-sky spectra up to ℓ = {instrument.lmax}"
        if not is_isotropic(instrument):
            approximations.append("with even noise and scaled by f_sky")
        if is_aliased(instrument):
            if not _aliasing_averages(spectra, instrument, sigma):
                return without_figure(names, instrument, ceiling)
            approximations.append("with the aliased power spread evenly over the sky")
    else:
        sigma = marginal_sigma(pixels.information(spectra.priors.centre))
        source = "the pixel covariance"
        if not pixels.noise_is_known:
            approximations.append("with the noise taken as uncorrelated")
        if instrument.is_uncertain("gain"):
            sigma = np.sqrt(sigma**2 + calibration_variance(spectra, instrument)[1])
            approximations.append("with the cost of the gains taken from the spectra")
    method = describe(source, approximations, instrument)
    return FisherBound(dict(zip(names, sigma.tolist(), strict=True)), method, ceiling)


def without_figure(names: list[str], instrument: Instrument, ceiling: Array) -> FisherBound:
    """The bound of a sky whose aliasing cannot be reckoned with."""
    reason = (
        f"the multipoles from {3 * instrument.nside} to {instrument.lmax} alias on the grid in a "
        "way that cannot be counted: raise sky.nside, or set sky.lmax below 3 nside"
    )
    return FisherBound(dict.fromkeys(names, np.nan), reason, ceiling)


def describe(source: str, approximations: list[str], instrument: Instrument) -> str:
    """A bound's `method`."""
    nuisances = {
        "the foregrounds": instrument.foregrounds,
        "the gains": instrument.is_uncertain("gain"),
    }
    clauses = ["approximate"] * bool(approximations) + [f"from {source}", *approximations]
    if present := [name for name, nuisance in nuisances.items() if nuisance]:
        clauses.append(f"marginalised over {' and '.join(present)}")
    return ", ".join(clauses)


def calibration_variance(spectra: SkySpectra, instrument: Instrument) -> tuple[Array, Array]:
    """The variance of each parameter at known gains, and what their uncertainty adds to it."""
    known, unknown = (
        marginal_sigma(spectral_information(spectra, each)) ** 2
        for each in (instrument.knowing("gain"), instrument)
    )
    return known, (unknown - np.where(np.isfinite(known), known, 0)).clip(0)


def marginal_sigma(information: Array) -> Array:
    """The roots of the diagonal of the inverse, with inf along any degenerate direction."""
    scale = np.sqrt(information.diagonal().clip(1e-300))
    strengths, axes = np.linalg.eigh(information / np.outer(scale, scale))
    inflation = axes**2 @ (1 / strengths.clip(1e-14))
    sigma: Array = np.where(inflation < 1e9, np.sqrt(inflation) / scale, np.inf)
    return sigma


def _aliasing_averages(spectra: SkySpectra, instrument: Instrument, sigma: Array) -> bool:
    """Whether `sigma`, which counts the aliased power by its mean, can be believed."""
    if aliases_evenly(spectra.mean_power.T, instrument):
        return True
    resolved = np.arange(instrument.lmax + 1) < 3 * instrument.nside
    channels = tuple(replace(c, transfer=c.transfer * resolved) for c in instrument.channels)
    unaliased = spectral_information(spectra, replace(instrument, channels=channels))
    return bool(np.all(sigma <= SLIGHT_ALIASING * marginal_sigma(unaliased)))


def _ceiling(spectra: SkySpectra, instrument: Instrument) -> Array:
    """The information of a surely better experiment: the full sky with the least white noise."""
    if is_aliased(instrument):
        return np.full(len(spectra.priors.names), np.inf)

    def quieter(channel: Channel) -> Channel:
        white = [noise.least_variance for noise in channel.noise]
        variance = sum(white) + instrument.preparation.regularising_noise**2
        # A quarter leaves room for a gain above 1 and for the grid's uneven quadrature.
        shape = (len(instrument.fields), instrument.mask.size)
        return Channel(channel.transfer, (WhiteNoise(np.full(shape, variance / 4)),))

    better = replace(
        instrument,
        channels=tuple(map(quieter, instrument.channels)),
        foregrounds=(),
        preparation=replace(instrument.preparation, regularising_noise=0.0),
    )
    ideal = FullSky(spectra, better, least_squares=False)
    information = np.array([ideal.information(point).diagonal() for point in spectra.probes])
    ceiling: Array = np.mean(taper(spectra.priors, spectra.probes) * information, axis=0)
    return ceiling
