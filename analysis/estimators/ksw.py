"""The KSW estimator of f_NL, set up for an experiment."""

from dataclasses import dataclass, replace

import numpy as np

from cmbforge.analysis.estimators import ClassicalEstimator, normal_estimates
from cmbforge.analysis.estimators.likelihood_fit import sampler_for
from cmbforge.analysis.gaussian.aliasing import is_aliased
from cmbforge.analysis.gaussian.full_sky import is_isotropic, mean_noise
from cmbforge.analysis.gaussian.nuisances import (
    FACTORS,
    at_centre,
    has_gaussian_noise,
    uncertain_factors,
)
from cmbforge.analysis.gaussian.resolution import TOLERATED_VARIANCE
from cmbforge.analysis.ksw import KSW
from cmbforge.analysis.likelihoods import LogLikelihood
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.unit_cube import UnitCube
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import CALIBRATION_SEED, Array, multipoles
from cmbforge.simulations.instrument.observing import Factor, Instrument
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.least_squares import LARGEST_EXACT_NSIDE, analyse
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import without_lone_axis
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies.fnl import FnlSky, HasBispectrum, estimates_amplitudes, lens_of
from cmbforge.simulations.weighting.system import depth_of
from cmbforge.simulations.weighting.wiener import WienerFilter

CALIBRATION_SKIES, SLOPE_SKIES, SKIES_AT_ONCE = 400, 100, 20
FILTER_SECONDS, FEWEST_MAPS = 120, 1000  # of one core, for the test maps


@dataclass(frozen=True)
class KswScatter:
    """The Gaussian distribution of the unbiased estimates, as the likelihood of the amplitudes."""

    at_zero: Array
    """Their covariance, `(shape, shape)`."""
    of_slopes: Array
    """That of `KSW.slopes`, `(shape,) * 4`. Through it the scatter grows with |f_NL|."""
    best_fit = False

    def covariance(self, amplitudes: Array, doubt: Array | float = 0.0) -> Array:
        """`(..., shape, shape)`, at amplitudes `(..., shape)` whose own covariance is `doubt`."""
        moments = amplitudes[..., :, None] * amplitudes[..., None, :] + doubt
        covariance: Array = self.at_zero + np.einsum("iajb,...ab->...ij", self.of_slopes, moments)
        return covariance

    def error_bars(self, estimates: Array, priors: Priors) -> Array:
        """The scatter where the amplitudes are likely to be, from and to `(sample, shape)`.

        A lone estimate stands for its amplitude. Several stray far along their degeneracy, where
        the scatter grows fastest, so they are first joined with the priors' centre and variance.
        """
        covariance = self.covariance(estimates)
        if len(priors) > 1:
            variance = np.diag(priors.sigma**2)
            gain = variance @ np.linalg.inv(variance + self.covariance(priors.centre, variance))
            likely = priors.centre + (estimates - priors.centre) @ gain.T
            covariance = self.covariance(likely, variance - gain @ variance)
        sigma: Array = np.sqrt(covariance.diagonal(0, 1, 2))
        return sigma

    def at(self, points: Array) -> LogLikelihood:
        """As `Likelihood.at`, for estimates `(sample, shape)`."""
        covariance = self.covariance(points)
        precision, spread = np.linalg.inv(covariance), np.linalg.slogdet(covariance).logabsdet

        def log_likelihood(estimates: Array) -> Array:
            errors = estimates[:, None] - points
            values: Array = -(np.vecdot(errors, np.matvec(precision, errors)) + spread) / 2
            return values

        return log_likelihood


class Ksw(ClassicalEstimator):
    """Under uniform priors, the unbiased joint estimate with Gaussian error bars, as it is usually
    quoted. Under any others, the posterior that this estimate and the priors give.

    Unless the sky is whole, its transform exact and the instrument known, simulated skies of its
    own set the linear term, the slope and the error bar. An inexact transform needs the linear
    term as a mask does, since its aliasing is uneven over the sky. On lensed skies it subtracts
    the ISW-lensing term.
    """

    @classmethod
    def applies(cls, simulator: Simulator) -> bool:
        """To a sky that `HasBispectrum`, of which amplitudes alone are estimated."""
        return estimates_amplitudes(simulator.sky, simulator.priors.names)

    def __init__(self, simulator: Simulator) -> None:
        assert isinstance(simulator.sky, HasBispectrum)
        _require_plain(simulator)
        self.tables, self.priors = simulator.sky.bispectrum(), simulator.priors
        self.instrument = instrument = at_centre(simulator.instrument)
        (channel,) = instrument.channels
        noise = mean_noise(instrument, channel)
        self.filter = None if is_isotropic(instrument) else self._filter(simulator)
        if self.filter:
            white = 1 / depth_of(self.filter.weights)[:, None]
            noise = instrument.noise_sketch(channel)[1] + white
            smooth = self.filter.covariance.diagonal(0, 1, 2).T
            self._unfiltering = 1 + np.float32(white / np.where(smooth > 0, smooth, np.inf))
            affordable = FILTER_SECONDS / (self.filter.steps * self.filter.step_seconds)
            self.capacity = max(FEWEST_MAPS, int(round(affordable, -3)))
        if lens := lens_of(simulator.sky):
            scalars = len(lens.added_power)
            noise = noise[:scalars] + lens.added_power * channel.transfer[:scalars] ** 2
        self.ksw = KSW.build(self.tables, channel.transfer, noise)
        self.covariance = self.ksw.covariance
        factors = uncertain_factors(simulator.instrument)
        for factor in factors:
            self._require_slight(simulator.instrument, factor)
        if factors:
            self.caveat = f"Its error bar is an average over the priors of {', '.join(factors)}."
        is_plain = is_isotropic(instrument) and has_gaussian_noise(instrument) and not factors
        inexact = not is_plain or instrument.nside > LARGEST_EXACT_NSIDE
        own = replace(simulator, sky=FnlSky(self.tables, lens=lens))
        pairs = self._pairs(own, CALIBRATION_SKIES if inexact else SLOPE_SKIES)
        if lens:
            twins = self._pairs(replace(own, sky=FnlSky(self.tables)), SLOPE_SKIES)
            both = zip(pairs[: len(twins)], twins, strict=True)
            self.ksw = self.ksw.with_lensing_term((a, b) for (a, _), (b, _) in both)
        if inexact:
            self._calibrate(pairs)
        slopes = [self.ksw.slopes(*pair) for pair in pairs[-SLOPE_SKIES // SKIES_AT_ONCE :]]
        count = len(self.priors)
        of_slopes = np.cov(np.reshape(slopes, (-1, count**2)).T, bias=True)
        self.scatter = KswScatter(self.covariance, of_slopes.reshape((count,) * 4))
        cube, self.sampler = UnitCube(self.priors), None
        if not cube.is_flat.all() or cube.logarithmic.any():
            self.sampler = sampler_for(self.scatter, self.priors, "auto")
            self.capacity = min(filter(None, [self.capacity, self.sampler.capacity]), default=None)

    @property
    def sigma(self) -> Array:
        """The scatter at f_NL = 0, shaped as `KSW.fisher_sigma`."""
        return without_lone_axis(np.sqrt(self.covariance.diagonal()), 0)

    def measure(self, maps: Array) -> Array:
        """The unbiased estimates, as `KSW` gives them."""
        return self.ksw(self._coefficients(maps))

    def estimate(self, measurements: Array) -> Estimates:
        """With their error bars, or their posteriors."""
        unbiased = measurements.reshape(len(measurements), -1)
        if self.sampler:
            return self.sampler(unbiased)
        sigma = self.scatter.error_bars(unbiased, self.priors)
        return normal_estimates(unbiased, sigma, self.covariance / np.outer(self.sigma, self.sigma))

    def _require_slight(self, instrument: Instrument, factor: Factor) -> None:
        """It is cubic in the maps, so a factor scales its scatter, and but for noise its mean."""
        spectra = np.einsum("lff->fl", self.tables.spectra)[:, 2:]
        signals, totals = [], []
        for share in (0.16, 0.5, 0.84):
            moved = at_centre(instrument, {factor: share})
            (channel,) = moved.channels
            signals.append(spectra * channel.transfer[: len(spectra), 2:] ** 2)
            totals.append(signals[-1] + mean_noise(moved, channel)[: len(spectra), 2:] + 1e-30)
        weights = signals[1] / totals[1] * np.arange(5, 2 * self.tables.lmax + 2, 2)

        def change(power: list[Array]) -> float:
            # The rms of ln σ, or of the slope's logarithm, if all three legs were to change alike.
            low, _, high = np.log(np.clip(power, 1e-300, None))
            return float(1.5 * np.average(np.abs(high - low) / 2, weights=weights))

        largest = np.max(np.abs([self.priors.low, self.priors.high]) / self.sigma)
        if change(totals) ** 2 + (change(signals) * largest) ** 2 > TOLERATED_VARIANCE:
            raise Withheld(f"it cannot marginalise over {FACTORS[factor]}, which matter here")

    def _filter(self, simulator: Simulator) -> WienerFilter:
        instrument, (channel,) = self.instrument, self.instrument.channels
        signal = np.zeros(channel.transfer.shape)
        signal[: self.tables.spectra.shape[1]] = np.einsum("lff->fl", self.tables.spectra)
        spectra = signal * channel.transfer**2 + instrument.noise_sketch(channel)[1]
        return Survey.of(instrument, self.priors, simulator.sky).filter(instrument.fields, spectra)

    def _coefficients(self, maps: Array) -> Array:
        """On a cut or uneven sky, those that KSW's (S + N)⁻¹ turns into the weighted map."""
        if self.filter is None:
            return analyse(maps, self.instrument.lmax)
        coefficients: Array = self.filter(maps) * self._unfiltering[:, multipoles(self.filter.lmax)]
        return coefficients

    def _pairs(self, simulator: Simulator, count: int) -> list[tuple[Array, Array]]:
        """Batches of a^G and a^NG, `(sample × shape, field, mode)`, observed as the data are."""
        pairs = []
        for start in range(0, count, SKIES_AT_ONCE):
            skies = simulator.simulate(CALIBRATION_SEED, "val", range(start, start + SKIES_AT_ONCE))
            assert skies.response is not None
            gaussian = skies.at(np.zeros(1)).maps
            responses = self._coefficients(skies.response.reshape(-1, *gaussian.shape[1:]))
            pairs.append((self._coefficients(gaussian), responses))
        return pairs

    def _calibrate(self, pairs: list[tuple[Array, Array]]) -> None:
        # The scatter is measured on other skies than the mean field, which would flatter it.
        self.ksw = self.ksw.with_linear_term(gaussian for gaussian, _ in pairs[::2])
        self.ksw = self.ksw.calibrated(pairs)
        at_zero = np.concatenate([self.ksw(gaussian) for gaussian, _ in pairs[1::2]])
        at_zero = at_zero.reshape(len(at_zero), -1)
        self.covariance = at_zero.T @ at_zero / len(at_zero)


def _require_plain(simulator: Simulator) -> None:
    if len(simulator.instrument.channels) > 1:
        raise Withheld("it takes one channel")
    if simulator.instrument.foregrounds:
        raise Withheld("it cannot marginalise over the foregrounds")
    if simulator.sky_nuisances:
        raise Withheld("it cannot marginalise over the sky's nuisances")
    if is_aliased(simulator.instrument):
        raise Withheld("the sky has multipoles that this nside cannot resolve")


PART = Ksw
