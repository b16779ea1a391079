"""The information limit of an experiment."""

from dataclasses import dataclass, replace

import numpy as np

from cmbforge.analysis.cut_sky import CutSky
from cmbforge.analysis.full_sky import FullSky, is_isotropic
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument import Channel
from cmbforge.simulations.noise.white import WhiteNoise
from cmbforge.simulations.priors import Priors


@dataclass(frozen=True)
class FisherBound:
    sigma: dict[str, float]
    """At the centre of the prior, marginal over the other parameters; inf if unconstrained."""
    method: str
    """How it was found, as a phrase."""
    ceiling: Array
    """A sure upper limit, `(parameter,)`, on the information about each parameter, averaged
    over the prior with the weights of `taper`. The leak test rests on it."""
    best_scores: dict[str, float] | None = None
    """The lowest `mae` and highest `r2` that the prior allows, where σ is the same all over it."""


def taper(priors: Priors, points: Array) -> Array:
    """Weights `(sample, parameter)` of mean 1 that fall smoothly to 0 at the prior's edges."""
    weights: Array = 2 * np.sin(np.pi * (points - priors.low) / (priors.high - priors.low)) ** 2
    return weights


def gaussian_bound(model: FullSky | CutSky) -> FisherBound:
    """Exact for a `CutSky` or an isotropic instrument, and otherwise scaled by the sky fraction."""
    instrument, priors = model.instrument, model.spectra.priors
    if isinstance(model, CutSky):
        information, method = model.information(priors.centre), "from the pixel covariance"
        if not model.noise_is_known:
            method = f"approximate, {method}, with the noise taken as uncorrelated"
    else:
        ideal = replace(model, least_squares=False)
        information = ideal.information(priors.centre) * instrument.mask.mean()
        method = f"from the full-sky spectra up to ℓ = {ideal.lmax}"
        if not is_isotropic(instrument):
            method = f"approximate, {method}, with even noise and scaled by f_sky"
    sigma = dict(zip(priors.names, marginal_sigma(information).tolist(), strict=True))
    return FisherBound(sigma, method, _ceiling(model))


def marginal_sigma(information: Array) -> Array:
    """The roots of the diagonal of the inverse, with inf along any degenerate direction."""
    scale = np.sqrt(information.diagonal().clip(1e-300))
    strengths, axes = np.linalg.eigh(information / np.outer(scale, scale))
    inflation = axes**2 @ (1 / strengths.clip(1e-14))
    return np.where(inflation < 1e9, np.sqrt(inflation) / scale, np.inf)


def _ceiling(model: FullSky | CutSky) -> Array:
    """The information of a surely better experiment: the full sky with the least white noise."""
    instrument, spectra = model.instrument, model.spectra
    if instrument.lmax >= 3 * instrument.nside:
        return np.full(len(spectra.priors.names), np.inf)

    def quieter(channel: Channel) -> Channel:
        white = [noise.variance.min() for noise in channel.noise if isinstance(noise, WhiteNoise)]
        variance = sum(white) + instrument.preparation.regularising_noise**2
        # A quarter leaves room for a gain above 1 and for the grid's uneven quadrature.
        shape = (len(instrument.fields), instrument.mask.size)
        return Channel(channel.transfer, (WhiteNoise(np.full(shape, variance / 4)),))

    better = replace(
        instrument,
        channels=tuple(map(quieter, instrument.channels)),
        preparation=replace(instrument.preparation, regularising_noise=0.0),
    )
    ideal = FullSky(spectra, better, least_squares=False)
    information = np.array([ideal.information(point).diagonal() for point in spectra.probes])
    ceiling: Array = np.mean(taper(spectra.priors, spectra.probes) * information, axis=0)
    return ceiling
