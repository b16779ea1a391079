"""What the estimators and the bound of a Gaussian sky share, each part computed once."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cmbforge.analysis.gaussian.aliasing import is_aliased
from cmbforge.analysis.gaussian.cut_sky import CutSky
from cmbforge.analysis.gaussian.full_sky import FullSky, is_isotropic
from cmbforge.analysis.gaussian.nuisances import (
    FACTORS,
    at_centre,
    has_rigid_foregrounds,
    uncertain_factors,
)
from cmbforge.analysis.gaussian.resolution import TOLERATED_VARIANCE, resolved
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.gaussian.spectral_information import joint_information, spectral_information
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Factor, Instrument
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import HasSpectra

GREATEST_LOSS = 0.75  # of the information: error bars are then twice as wide as they could be
TOLERATED_WIDENING = 0.1  # of σ, between the centre of a factor's prior and its tails


@dataclass(frozen=True)
class GaussianModel:
    """A simulator whose sky `HasSpectra`, as a covariance that depends on some unknowns.

    They are the estimated parameters, the sky's nuisances, and a lone channel's factors. A factor
    whose error is slight is held at the centre of its prior instead.
    """

    simulator: Simulator

    @cached_property
    def instrument(self) -> Instrument:
        """With each factor at its centre."""
        return at_centre(self.simulator.instrument)

    @cached_property
    def sky(self) -> SkySpectra:
        """With the sky's own unknowns alone."""
        simulator = self.simulator
        assert isinstance(simulator.sky, HasSpectra)
        return SkySpectra(simulator.sky, simulator.priors, simulator.sky_nuisances)

    @cached_property
    def spectra(self) -> SkySpectra:
        """With all the unknowns."""
        free = [factor for factor in self._weighty if not self._obstacle(factor)]
        if not free:
            return self.sky
        return replace(self.sky, channel=self.holding(FACTORS.keys() - free).channels[0])

    @property
    def harmonics(self) -> FullSky:
        """The multipoles that the grid leaves true, for a whole sky with isotropic noise.

        Raises `Withheld` if they hold little of what the maps say.
        """
        if self.lost_information > GREATEST_LOSS or not self._resolved.kept.any():
            raise Withheld("it would rest on multipoles that the grid distorts")
        return self._resolved

    @cached_property
    def lost_information(self) -> float:
        """The share that `harmonics` misses, for the parameter that suffers most."""
        spectra, held = self.spectra, self.holding(FACTORS.keys() - self.spectra.factors.keys())
        whole = spectral_information(self.sky, replace(held, foregrounds=()))
        used = spectra.without_nuisances(self._resolved.information(spectra.priors.centre))
        return spectra.loss(used, whole)

    @property
    def wants_pixels(self) -> bool:
        """Whether the spectra leave out some of what the maps say."""
        return is_aliased(self.instrument) or not is_isotropic(self.instrument)

    @property
    def has_pixels(self) -> bool:
        """Whether `pixels` is wanted, and can be afforded."""
        return self.wants_pixels and not isinstance(self._pixels, Withheld)

    @property
    def pixels(self) -> CutSky:
        """Raises `Withheld` where it cannot be afforded."""
        if isinstance(self._pixels, Withheld):
            raise self._pixels
        return self._pixels

    def require_all_nuisances(self) -> None:
        """Raise `Withheld` if a nuisance matters, and is not among the unknowns."""
        if not has_rigid_foregrounds(self.simulator.instrument):
            raise Withheld("it cannot marginalise over a foreground that is no rigid template")
        angles = [c.nuisances.get("angle") for c in self.simulator.instrument.channels]
        if any(angle and angle.centre and not angle.sigma for angle in angles):
            raise Withheld("it cannot allow for a channel whose angle is fixed away from 0")
        for factor in self._weighty:
            if obstacle := self._obstacle(factor):
                raise Withheld(f"it cannot marginalise over {FACTORS[factor]} {obstacle}")

    def holding(self, factors: Collection[str]) -> Instrument:
        """The simulator's instrument, with these factors fixed at their centres."""
        instrument, channels = self.simulator.instrument, []
        for channel in instrument.channels:
            fixed = {f: (p.centre, p.centre) for f, p in channel.nuisances.items() if f in factors}
            channels.append(replace(channel, nuisances=channel.nuisances | Priors(fixed)))
        return replace(instrument, channels=tuple(channels))

    @cached_property
    def _resolved(self) -> FullSky:
        return resolved(FullSky(self.spectra, self.instrument))

    @cached_property
    def _pixels(self) -> CutSky | Withheld:
        try:
            return CutSky(self.spectra, self.instrument)
        except Withheld as reason:
            return Withheld(str(reason))  # the traceback would keep large matrices alive

    def _obstacle(self, factor: Factor) -> str | None:
        if self.instrument.foregrounds and factor != "noise_level":
            return "and the foregrounds together"
        if len(self.instrument.channels) > 1:
            return "of several channels, and their error matters here"
        return None

    @cached_property
    def _weighty(self) -> list[Factor]:
        """The uncertain factors that cannot be held at their centres."""
        weighty, allowed = [], TOLERATED_VARIANCE
        for factor in uncertain_factors(self.simulator.instrument):
            if (cost := self._cost_of_holding(factor)) <= allowed:
                allowed -= cost
            else:
                weighty.append(factor)
        return weighty

    def _cost_of_holding(self, factor: Factor) -> float:
        """The share that it adds to the variance of the parameter that suffers most."""
        sky, count = self.sky, len(self.sky.estimated)
        if self.instrument.foregrounds and factor != "noise_level":
            return np.inf  # the channels would no longer cancel a bright template
        if factor == "angle":
            return np.inf  # it makes B from E at second order, which no Fisher matrix shows
        alone = self.holding(FACTORS.keys() - {factor})
        joint, priors = joint_information(sky, alone)
        own, prior = len(sky.priors), sky.cube.information
        covariance = np.linalg.inv(joint[:own, :own] + np.diag(prior))[:count]
        variance = covariance.diagonal()
        cost = (covariance @ joint[:own, own:]) ** 2 @ (1 / priors) / variance
        if factor != "noise_level":
            # The channels calibrate one another, where a likelihood may lean on just one.
            known, unknown = (self._variance(each) for each in (self.instrument, alone))
            cost = np.maximum(cost, len(alone.channels) * (unknown / known - 1))
        for share in (0.025, 0.975):
            moved = self._variance(at_centre(alone, {factor: share}))
            if np.abs(np.log(moved / variance) / 2).max() > TOLERATED_WIDENING:
                return np.inf
        return float(cost.max())

    def _variance(self, instrument: Instrument) -> Array:
        """Of the posterior of each estimated parameter."""
        prior = np.diag(self.sky.cube.information[: len(self.sky.estimated)])
        covariance: Array = np.linalg.inv(spectral_information(self.sky, instrument) + prior)
        return covariance.diagonal()
