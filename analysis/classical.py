"""The one place that decides which classical estimators, and which bound, suit an experiment."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from cmbforge.analysis.bounds.fisher import FisherBound, calibration_variance, gaussian_bound
from cmbforge.analysis.estimators import ClassicalEstimator, LikelihoodFit, SamplerName
from cmbforge.analysis.estimators.ksw import KswEstimator, fnl_bound
from cmbforge.analysis.gaussian.aliasing import is_aliased
from cmbforge.analysis.gaussian.cut_sky import CutSky
from cmbforge.analysis.gaussian.full_sky import FullSky, is_isotropic
from cmbforge.analysis.gaussian.nuisances import at_mean_gain
from cmbforge.analysis.gaussian.resolution import TOLERATED_VARIANCE, resolved
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.likelihoods import Likelihood, Withheld
from cmbforge.analysis.likelihoods.chi2 import Chi2Likelihood
from cmbforge.analysis.likelihoods.harmonic import HarmonicLikelihood
from cmbforge.analysis.likelihoods.pixel import PixelLikelihood
from cmbforge.analysis.scoring.marginals import Estimates
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import GaussianSky
from cmbforge.simulations.skies.fnl import FnlSky


@dataclass
class Baselines:
    """What a network is measured against."""

    bound: Callable[[], FisherBound | None] = lambda: None
    """Computed on request, as it takes seconds on a cut sky."""
    estimators: dict[str, ClassicalEstimator] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    """The reason for each estimator that applies but cannot be given."""

    def estimates(self, maps: Array, *, valid_only: bool = True) -> dict[str, Estimates]:
        """By the estimators that can answer for these maps: by default, with true error bars."""
        estimates = {}
        for name, estimator in self.estimators.items():
            if estimator.valid or not valid_only:
                with suppress(Withheld):
                    estimates[name] = estimator.estimate(estimator.measure(maps))
        return estimates


def baselines(simulator: Simulator | None, sampler: SamplerName | None = "auto") -> Baselines:
    """The bound and the estimators. With no sampler, the bound alone."""
    if simulator is None:
        return Baselines()
    simulator = replace(simulator, instrument=at_mean_gain(simulator.instrument))
    if isinstance(simulator.sky, GaussianSky):
        return _gaussian(SkySpectra(simulator.sky, simulator.priors), simulator.instrument, sampler)
    if isinstance(simulator.sky, FnlSky):
        return _non_gaussian(simulator.sky, simulator, sampler)
    return Baselines()


def fisher_bound(simulator: Simulator) -> FisherBound | None:
    """The information limit and how it was found, or None for a sky that has no known limit."""
    return baselines(simulator, None).bound()


def classical_estimates(
    simulator: Simulator, maps: Array, *, sampler: SamplerName = "auto"
) -> dict[str, Estimates]:
    """Every estimator that applies, on prepared maps `(sample, channel × field, cell)`.

    It includes those that serve for comparison alone, such as `chi2`.
    """
    instrument = simulator.instrument
    shape = (len(instrument.channels) * len(instrument.fields), instrument.mask.size)
    if maps.shape[1:] != shape or not len(maps) or not np.isfinite(maps).all():
        raise InputError(f"The maps must be finite and shaped (sample, {shape[0]}, {shape[1]}).")
    return baselines(simulator, sampler).estimates(maps, valid_only=False)


def _gaussian(
    spectra: SkySpectra, instrument: Instrument, sampler: SamplerName | None
) -> Baselines:
    found, pixels = Baselines(), None
    try:
        if is_aliased(instrument) or not is_isotropic(instrument):
            pixels = CutSky(spectra, instrument)
    except Withheld as reason:
        if not is_isotropic(instrument):
            found.withheld["exact"] = str(reason)
    found.bound = partial(gaussian_bound, spectra, instrument, pixels)
    try:
        if sampler is not None and not found.withheld:
            _require_known_gains(spectra, instrument)
            for name, likelihood in _likelihoods(spectra, instrument, pixels).items():
                found.estimators[name] = LikelihoodFit(likelihood, spectra.priors, sampler)
    except Withheld as reason:
        found.withheld["exact"] = str(reason)
    return found


def _non_gaussian(sky: FnlSky, simulator: Simulator, sampler: SamplerName | None) -> Baselines:
    found = Baselines(partial(fnl_bound, sky.tables, simulator))
    try:
        if sampler is not None:
            found.estimators["ksw"] = KswEstimator(sky.tables, simulator)
    except Withheld as reason:
        found.withheld["ksw"] = str(reason)
    return found


def _likelihoods(
    spectra: SkySpectra, instrument: Instrument, pixels: CutSky | None
) -> dict[str, Likelihood]:
    try:
        if pixels is not None:
            return {"exact": PixelLikelihood(pixels)}
    except Withheld:
        if not is_isotropic(instrument):
            raise
    model = resolved(FullSky(spectra, instrument))
    exact = HarmonicLikelihood(model)
    if instrument.foregrounds:
        return {"exact": exact}
    return {"exact": exact, "chi2": Chi2Likelihood(model)}


def _require_known_gains(spectra: SkySpectra, instrument: Instrument) -> None:
    """The likelihoods hold each gain at its mean, which does only where the error is slight."""
    if not instrument.is_uncertain("gain"):
        return
    if instrument.foregrounds:
        raise Withheld("it cannot marginalise over the gains and the foregrounds together")
    known, added = calibration_variance(spectra, instrument)
    # The bound calibrates the channels on one another, where a likelihood may lean on just one.
    if np.any(len(instrument.channels) * added > TOLERATED_VARIANCE * known):
        raise Withheld("it cannot marginalise over the gains, and their error matters here")
