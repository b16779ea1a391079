"""The Fisher bound of a sky that its spectra describe in full."""

from collections.abc import MutableMapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from cmbforge.analysis.bounds.fisher import (
    NOT_RIGID,
    FisherBound,
    describe,
    marginal_sigma,
    span,
    uncounted_aliasing,
    without_figure,
)
from cmbforge.analysis.bounds.joint_errors import FAINTEST, errors_over_prior
from cmbforge.analysis.bounds.van_trees import tapered_mean
from cmbforge.analysis.gaussian.aliasing import aliases_evenly, is_aliased
from cmbforge.analysis.gaussian.full_sky import FullSky, among, is_isotropic
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.gaussian.monte_carlo import SETTLED, Measured, MonteCarloFisher, is_sketched
from cmbforge.analysis.gaussian.nuisances import (
    FACTORS,
    at_best,
    at_centre,
    has_gaussian_noise,
    has_rigid_foregrounds,
    nuisance_titles,
    uncertain_factors,
)
from cmbforge.analysis.gaussian.sky_spectra import marginalised
from cmbforge.analysis.gaussian.spectral_information import joint_information
from cmbforge.analysis.separation.shared import needs_separation
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.noise.white import WhiteNoise
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import HasSpectra, SkyTraits
from cmbforge.simulations.threads import Spread

SLIGHT_ALIASING = 1.1  # the factor by which it widens σ
MEMO = [f"bound_{name}" for name in Measured._fields]


@dataclass(frozen=True)
class GaussianBound:
    """From the pixel covariance, by Monte Carlo where that is too large, or from the spectra.

    Its Fisher matrices are those of the sky's unknowns, with the instrument's summed out.
    """

    simulator: Simulator
    gaussian: GaussianModel
    multipoles: range
    spread: Spread
    memo: MutableMapping[str, Array]

    @classmethod
    def applies(cls, simulator: Simulator) -> bool:
        """To a sky that `HasSpectra`, unless its channels must be combined against a Galaxy."""
        return isinstance(simulator.sky, HasSpectra) and not needs_separation(simulator)

    def compute(self) -> FisherBound:
        """The limit, and how it was found."""
        priors, instrument = self.simulator.priors, self.simulator.instrument
        is_gaussian = SkyTraits.of(self.simulator.sky).is_gaussian
        # Higher orders may hold more, as when B is delensed.
        ceiling = self._ceiling() if is_gaussian else np.full(len(priors), np.inf)
        try:
            information, source, approximations = self._information()
        except Withheld as reason:
            return without_figure(priors, str(reason), ceiling)
        if not has_gaussian_noise(instrument):
            approximations.append("with the noise taken as uncorrelated")
        if not is_gaussian:
            approximations.append("with the sky taken as Gaussian")
        cheap = FullSky(self.gaussian.sky, self._clean, least_squares=False)
        return FisherBound(
            dict(zip(priors, self._sigma(information).tolist(), strict=True)),
            describe(source, approximations, self._marginalised),
            ceiling,
            joint_errors=partial(errors_over_prior, cheap, information, self._read),
            multipoles=self._read,
        )

    @property
    def _marginalised(self) -> list[str]:
        return nuisance_titles(self.simulator)

    @property
    def _clean(self) -> Instrument:
        """With no nuisances."""
        return at_centre(replace(self.simulator.instrument, foregrounds=()))

    @cached_property
    def _read(self) -> range | None:
        """`multipoles`, or None if they leave out nothing that the grid resolves."""
        power = self.gaussian.sky.mean_power[: 3 * self.simulator.instrument.nside]
        if not power[~among(self.multipoles, len(power) - 1)].any():
            return None
        return range(self.multipoles.start, min(self.multipoles.stop, len(power)))

    def _information(self) -> tuple[Array, str, list[str]]:
        """The Fisher matrix, its source, and what is approximate in it."""
        if not has_rigid_foregrounds(self.simulator.instrument):
            raise Withheld(NOT_RIGID)
        if self._read is None and self.gaussian.has_pixels:
            return self._by_pixels()
        if not is_isotropic(self.gaussian.instrument):
            with suppress(Withheld):
                return self._by_monte_carlo()
        return self._by_spectra()

    def _by_pixels(self) -> tuple[Array, str, list[str]]:
        spectra, instrument = self.gaussian.spectra, self.simulator.instrument
        joint = self.gaussian.pixels.information(spectra.priors.centre)
        information = marginalised(joint, spectra.cube.information[len(self.gaussian.sky.priors) :])
        held = [f for f in uncertain_factors(instrument) if f not in spectra.factors]
        titles = [FACTORS[factor] for factor in held]
        information, costs = self._corrected(information, self.gaussian.holding(held), titles)
        return information, "the pixel covariance", costs

    def _by_monte_carlo(self) -> tuple[Array, str, list[str]]:
        given, clean = self.simulator.instrument, self._clean
        if MEMO[0] not in self.memo:
            measured = MonteCarloFisher(self.gaussian.sky, clean, self._read).measure(self.spread)
            self.memo.update(zip(MEMO, map(np.asarray, measured), strict=True))
        information, error, drift = (self.memo[name] for name in MEMO)
        titles = ["the foregrounds"] * bool(given.foregrounds)
        titles += [FACTORS[factor] for factor in uncertain_factors(given)]
        information, approximations = self._corrected(information, clean, titles)
        if not is_sketched(clean):
            approximations.append("with the nearest sum of white and isotropic noise")
        if drift > SETTLED:
            approximations.append(f"with a filter whose last steps still moved σ by {drift:.1%}")
        reach = f" {span(self._read)}" if self._read else ""
        source = f"the pixel covariance{reach}, by Monte Carlo to {max(error, 0.001):.1%}"
        return information, source, approximations

    def _by_spectra(self) -> tuple[Array, str, list[str]]:
        instrument = self.simulator.instrument
        information = self._from_spectra(instrument)
        approximations = [] if is_isotropic(instrument) else ["with even noise and scaled by f_sky"]
        if is_aliased(instrument):
            if not self._aliasing_averages(self._sigma(information)):
                raise Withheld(uncounted_aliasing(instrument))
            approximations.append("with the aliased power spread evenly over the sky")
        reach = span(self._read) if self._read else f"up to ℓ = {instrument.lmax}"
        return information, f"the full-sky spectra {reach}", approximations

    def _corrected(
        self, information: Array, known: Instrument, titles: list[str]
    ) -> tuple[Array, list[str]]:
        """Add to the covariance what the spectra say it costs not to know the nuisances `titles`,
        which the instrument `known` lacks. The second result says so.
        """
        if not titles:
            return information, []
        floor = np.diag(FAINTEST * self.gaussian.sky.cube.information)
        without, with_them = (
            np.linalg.inv(self._from_spectra(each) + floor)
            for each in (known, self.simulator.instrument)
        )
        widening = np.eye(len(floor)) + (with_them - without) @ information
        phrase = f"with the cost of {' and '.join(titles)} taken from the spectra"
        return information @ np.linalg.inv(widening), [phrase]

    def _sigma(self, information: Array) -> Array:
        """Of each estimated parameter, with the priors of the others, where those are not flat."""
        information = self.gaussian.sky.without_nuisances(information)
        cube, count = self.gaussian.sky.cube, len(information)
        priors = np.where(cube.is_flat, 0, cube.information)[:count]
        others = priors * (1 - np.eye(count))
        return np.array([marginal_sigma(information + np.diag(others[n]))[n] for n in range(count)])

    def _from_spectra(self, instrument: Instrument) -> Array:
        return marginalised(*joint_information(self.gaussian.sky, instrument, self._read))

    def _aliasing_averages(self, sigma: Array) -> bool:
        """Whether `sigma`, which counts the aliased power by its mean, can be believed."""
        instrument = self.simulator.instrument
        if aliases_evenly(self.gaussian.sky.mean_power.T, instrument):
            return True
        resolved = np.arange(instrument.lmax + 1) < 3 * instrument.nside
        channels = tuple(replace(c, transfer=c.transfer * resolved) for c in instrument.channels)
        unaliased = self._sigma(self._from_spectra(replace(instrument, channels=channels)))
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
