"""The Fisher bound of a sky that its spectra describe in full."""

from dataclasses import dataclass, replace

import numpy as np

from cmbforge.analysis.bounds.fisher import (
    NOT_RIGID,
    FisherBound,
    describe,
    marginal_sigma,
    uncounted_aliasing,
    without_figure,
)
from cmbforge.analysis.bounds.van_trees import tapered_mean
from cmbforge.analysis.gaussian.aliasing import aliases_evenly, is_aliased
from cmbforge.analysis.gaussian.full_sky import FullSky, is_isotropic
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.gaussian.nuisances import (
    FACTORS,
    at_best,
    has_gaussian_noise,
    has_rigid_foregrounds,
    nuisance_titles,
    uncertain_factors,
)
from cmbforge.analysis.gaussian.spectral_information import spectral_information
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.noise.white import WhiteNoise
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import HasSpectra

SLIGHT_ALIASING = 1.1  # the factor by which it widens σ
PROFILE = np.linspace(0.001, 0.999, 9)  # fractions of a logarithmic prior


@dataclass(frozen=True)
class GaussianBound:
    """From the pixel covariance if there is one, and otherwise from the spectra."""

    simulator: Simulator
    gaussian: GaussianModel

    @classmethod
    def applies(cls, simulator: Simulator) -> bool:
        """To a sky that `HasSpectra`."""
        return isinstance(simulator.sky, HasSpectra)

    def compute(self) -> FisherBound:
        """The limit, and how it was found."""
        priors, instrument = self.simulator.priors, self.simulator.instrument
        ceiling, approximations = self._ceiling(), []
        if not has_rigid_foregrounds(instrument):
            return without_figure(priors, NOT_RIGID, ceiling)
        if self.gaussian.has_pixels:
            source, spectra = "the pixel covariance", self.gaussian.spectra
            information = self.gaussian.pixels.information(spectra.priors.centre)
            sigma = self._sigma(spectra.without_nuisances(information))
            if held := [f for f in uncertain_factors(instrument) if f not in spectra.factors]:
                known, unknown = map(self._from_spectra, [self.gaussian.holding(held), instrument])
                added = unknown**2 - np.where(np.isfinite(known), known, 0) ** 2
                sigma = np.sqrt(sigma**2 + added.clip(0))
                titles = " and ".join(FACTORS[factor] for factor in held)
                approximations.append(f"with the cost of {titles} taken from the spectra")
        else:
            source = f"the full-sky spectra up to ℓ = {instrument.lmax}"
            sigma = self._from_spectra(instrument)
            if not is_isotropic(instrument):
                approximations.append("with even noise and scaled by f_sky")
            if is_aliased(instrument):
                if not self._aliasing_averages(sigma):
                    return without_figure(priors, uncounted_aliasing(instrument), ceiling)
                approximations.append("with the aliased power spread evenly over the sky")
        if not has_gaussian_noise(instrument):
            approximations.append("with the noise taken as uncorrelated")
        method = describe(source, approximations, nuisance_titles(self.simulator))
        figures = dict(zip(priors, sigma.tolist(), strict=True))
        return FisherBound(figures, method, ceiling, profiles=self._profiles(sigma))

    def _sigma(self, information: Array) -> Array:
        """Of each estimated parameter, with the priors of the others, where those are not flat."""
        cube, count = self.gaussian.sky.cube, len(information)
        priors = np.where(cube.is_flat, 0, cube.information)[:count]
        others = priors * (1 - np.eye(count))
        return np.array([marginal_sigma(information + np.diag(others[n]))[n] for n in range(count)])

    def _from_spectra(self, instrument: Instrument, point: Array | None = None) -> Array:
        return self._sigma(spectral_information(self.gaussian.sky, instrument, point))

    def _profiles(self, sigma: Array) -> dict[str, Array]:
        """Along each logarithmic prior: σ at the centre, scaled as that from the spectra is."""
        sky, instrument, profiles = self.gaussian.sky, self.simulator.instrument, {}
        for axis, (name, prior) in enumerate(sky.estimated.items()):
            if prior.logarithmic and np.isfinite(sigma[axis]):
                points = np.tile(sky.priors.centre, (len(PROFILE) + 1, 1))
                points[1:, axis] = sky.cube.points(PROFILE[:, None])[:, axis]
                along = np.array([self._from_spectra(instrument, at)[axis] for at in points])
                if np.isfinite(along[0]):
                    profiles[name] = sigma[axis] * along[1:] / along[0]
        return profiles

    def _aliasing_averages(self, sigma: Array) -> bool:
        """Whether `sigma`, which counts the aliased power by its mean, can be believed."""
        instrument = self.simulator.instrument
        if aliases_evenly(self.gaussian.sky.mean_power.T, instrument):
            return True
        resolved = np.arange(instrument.lmax + 1) < 3 * instrument.nside
        channels = tuple(replace(c, transfer=c.transfer * resolved) for c in instrument.channels)
        unaliased = self._from_spectra(replace(instrument, channels=channels))
        return bool(np.all(sigma <= SLIGHT_ALIASING * unaliased))

    def _ceiling(self) -> Array:
        """The information of a surely better experiment: the full sky with the least white noise,
        the best of each channel's factors, and the sky's nuisances known.
        """
        sky, priors = self.gaussian.sky, self.simulator.priors
        instrument = at_best(replace(self.simulator.instrument, foregrounds=()))
        if is_aliased(instrument):
            return np.full(len(priors), np.inf)

        def quieter(channel: Channel) -> Channel:
            white = [noise.least_variance for noise in channel.noise]
            variance = sum(white) + instrument.preparation.regularising_noise**2
            # A quarter leaves room for the grid's uneven quadrature.
            shape = (len(instrument.fields), instrument.mask.size)
            return Channel(channel.transfer, (WhiteNoise(np.full(shape, variance / 4)),))

        better = replace(
            instrument,
            channels=tuple(map(quieter, instrument.channels)),
            preparation=replace(instrument.preparation, regularising_noise=0.0),
        )
        ideal = FullSky(sky, better, least_squares=False)
        information = np.array([ideal.information(point).diagonal() for point in sky.probes])
        return tapered_mean(sky.priors, sky.probes, information)[: len(priors)]


PART = GaussianBound
