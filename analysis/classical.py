"""The one place that decides which classical estimators, and which bound, suit an experiment."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from cmbforge.analysis.cut_sky import CutSky
from cmbforge.analysis.estimates import Estimates
from cmbforge.analysis.estimators import Estimator, Posterior, SamplerName
from cmbforge.analysis.fisher import FisherBound, gaussian_bound
from cmbforge.analysis.fnl import KswEstimator, fnl_bound
from cmbforge.analysis.full_sky import FullSky, is_isotropic
from cmbforge.analysis.likelihoods import Likelihood, Withheld
from cmbforge.analysis.likelihoods.chi2 import Chi2Likelihood
from cmbforge.analysis.likelihoods.harmonic import HarmonicLikelihood
from cmbforge.analysis.likelihoods.pixel import PixelLikelihood
from cmbforge.analysis.sky_spectra import SkySpectra
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument import Instrument
from cmbforge.simulations.memory import reuse_freed_memory
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import GaussianSky
from cmbforge.simulations.skies.fnl import FnlSky


@dataclass
class Baselines:
    """What a network is measured against."""

    bound: Callable[[], FisherBound | None] = lambda: None
    """Computed on request, as it takes seconds on a cut sky."""
    estimators: dict[str, Estimator] = field(default_factory=dict)
    withheld: dict[str, str] = field(default_factory=dict)
    """The reason for each estimator that applies but cannot be given."""

    def estimates(self, maps: Array) -> dict[str, Estimates]:
        """By every estimator that can answer for these maps."""
        estimates = {}
        for name, estimator in self.estimators.items():
            with suppress(Withheld):
                estimates[name] = estimator.estimate(estimator.measure(maps))
        return estimates


def baselines(simulator: Simulator | None, sampler: SamplerName | None = "auto") -> Baselines:
    """The bound and the estimators. With no sampler, the bound alone."""
    reuse_freed_memory()
    if simulator is not None and isinstance(simulator.sky, GaussianSky):
        return _gaussian(SkySpectra(simulator.sky, simulator.priors), simulator.instrument, sampler)
    if simulator is not None and isinstance(simulator.sky, FnlSky):
        return _non_gaussian(simulator.sky, simulator, sampler)
    return Baselines()


def fisher_bound(simulator: Simulator) -> FisherBound | None:
    """The information limit and how it was found, or None for a sky that has no known limit."""
    return baselines(simulator, None).bound()


def classical_estimates(
    simulator: Simulator, maps: Array, *, sampler: SamplerName = "auto"
) -> dict[str, Estimates]:
    """Every estimator that applies, on prepared maps `(sample, channel × field, cell)`."""
    instrument = simulator.instrument
    shape = (len(instrument.channels) * len(instrument.fields), instrument.mask.size)
    if maps.shape[1:] != shape or not len(maps) or not np.isfinite(maps).all():
        raise InputError(f"The maps must be finite and shaped (sample, {shape[0]}, {shape[1]}).")
    return baselines(simulator, sampler).estimates(maps)


def _gaussian(
    spectra: SkySpectra, instrument: Instrument, sampler: SamplerName | None
) -> Baselines:
    found = Baselines()
    model: FullSky | CutSky = FullSky(spectra, instrument)
    try:
        if not is_isotropic(instrument):
            model = CutSky(spectra, instrument)
        if sampler is not None:
            found.estimators = {
                name: Posterior(likelihood, spectra.priors, sampler, _ignored(instrument))
                for name, likelihood in _likelihoods(model).items()
            }
    except Withheld as reason:
        found.withheld["exact"] = str(reason)
    found.bound = partial(gaussian_bound, model)
    return found


def _non_gaussian(sky: FnlSky, simulator: Simulator, sampler: SamplerName | None) -> Baselines:
    found = Baselines(partial(fnl_bound, sky.tables, simulator))
    try:
        if sampler is not None:
            found.estimators["ksw"] = KswEstimator(
                sky.tables, simulator, _ignored(simulator.instrument)
            )
    except Withheld as reason:
        found.withheld["ksw"] = str(reason)
    return found


def _likelihoods(model: FullSky | CutSky) -> dict[str, Likelihood]:
    if isinstance(model, CutSky):
        return {"exact": PixelLikelihood(model)}
    return {"exact": HarmonicLikelihood(model), "chi2": Chi2Likelihood(model)}


def _ignored(instrument: Instrument) -> str | None:
    effects = {"foregrounds": instrument.foregrounds, "calibration error": instrument.calibration}
    present = [name for name, effect in effects.items() if effect]
    return f"It ignores the {' and the '.join(present)}." if present else None
