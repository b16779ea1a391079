"""What a network is measured against on f_NL skies: the KSW estimator and the Fisher bound."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from cmbforge.analysis.bispectrum import best_scores, fnl_fisher_sigma
from cmbforge.analysis.bounds.fisher import FisherBound, describe, without_figure
from cmbforge.analysis.gaussian.aliasing import is_aliased
from cmbforge.analysis.gaussian.full_sky import FullSky, is_isotropic, mean_noise
from cmbforge.analysis.gaussian.nuisances import gain_sigma
from cmbforge.analysis.gaussian.resolution import TOLERATED_VARIANCE
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.ksw import KSW
from cmbforge.analysis.likelihoods import Withheld
from cmbforge.analysis.scoring.marginals import LEVELS, SAMPLED_MAPS, Estimates
from cmbforge.simulations.conventions import Array, multipoles
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.least_squares import LARGEST_EXACT_NSIDE, analyse
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies.cmb import CmbSky
from cmbforge.simulations.skies.fnl import FnlSky
from cmbforge.simulations.sphere.diffusive_fill import Inpainter

CALIBRATION_SKIES, SLOPE_SKIES, SKIES_AT_ONCE = 400, 100, 20
CALIBRATION_SEED = 2**63  # no experiment's
DRAWS = 1024
TOLERATED_ALIASING = 0.02  # of the variance of the noise


def fnl_bound(tables: RadialTables, simulator: Simulator) -> FisherBound:
    """For all channels together, with the noise spread evenly and the sky cut as f_sky.

    It is at f_NL = 0, where the maps have no bispectrum for an error in the gains to scale.
    """
    instrument = simulator.instrument
    beams = np.array([channel.transfer for channel in instrument.channels])
    noises = np.array([mean_noise(instrument, channel) for channel in instrument.channels])
    noise = 1 / np.sum(beams**2 / noises.clip(1e-30), axis=0).clip(1e-30)
    whole_sky = fnl_fisher_sigma(tables, None, noise)
    # Twice the information leaves room for that in the trispectrum, and for uneven noise.
    ceiling = np.array([2 / whole_sky**2])
    if _aliasing_matters(tables, instrument, noise):
        return without_figure(["fnl"], instrument, ceiling)

    approximations = [] if is_isotropic(instrument) else ["with even noise and scaled by f_sky"]
    if instrument.foregrounds:
        # A multipole that keeps a share of its modes counts as if its variance were that much more.
        share = _share_of_modes(tables, simulator)
        power = np.einsum("lff->fl", tables.spectra)
        noise = (power + noise[: len(power)]) / share[: len(power)] - power
        whole_sky = fnl_fisher_sigma(tables, None, noise)
        approximations.append("with the modes that templates take spread over m")
    sigma = float(whole_sky / np.sqrt(instrument.mask.mean()))
    source = f"the bispectrum up to ℓ = {tables.lmax}, at f_NL = 0"
    mae, r2 = best_scores(sigma, *simulator.priors.bounds["fnl"])
    method = describe(source, approximations, instrument)
    return FisherBound({"fnl": sigma}, method, ceiling, {"mae": mae, "r2": r2})


def _aliasing_matters(tables: RadialTables, instrument: Instrument, noise: Array) -> bool:
    """Aliased multipoles are noise to the others, yet still carry the squeezed triangles."""
    unresolved = np.arange(3 * instrument.nside, tables.lmax + 1)
    power = np.einsum("lff->fl", tables.spectra)
    folded = (power / noise[: len(power)])[:, unresolved] @ (2 * unresolved + 1)
    return bool(np.any(folded / instrument.mask.size > TOLERATED_ALIASING))


def _share_of_modes(tables: RadialTables, simulator: Simulator) -> Array:
    """What marginalising over the foregrounds leaves of each multipole, `(field, ℓ)`."""
    instrument, scalar = simulator.instrument, tables.spectra.shape[-1]
    first = int(instrument.fields == "QU")
    theory = np.zeros((tables.lmax + 1, 3, 3))
    theory[:, first : first + scalar, first : first + scalar] = tables.spectra
    model = FullSky(SkySpectra(CmbSky(instrument.fields, theory), simulator.priors), instrument)
    variance = np.einsum("lff->fl", model.covariance(simulator.priors.centre))
    ell = multipoles(model.lmax)
    whitened = model.residual_templates / np.sqrt(variance[:, ell] * instrument.mask.mean())
    shapes, sizes, _ = np.linalg.svd(whitened.reshape(len(whitened), -1).T, full_matrices=False)
    taken = (shapes**2 @ (sizes**2 / (1 + sizes**2))).reshape(len(variance), -1)
    share = np.ones((len(variance), tables.lmax + 1))
    share[:, : model.lmax + 1] -= [np.bincount(ell, row) / model.modes for row in taken]
    return share


class KswEstimator:
    """The unbiased estimate, which ignores the prior, with a Gaussian error bar.

    Unless the sky is whole and its transform exact, simulated skies of its own set the linear
    term, the slope and the error bar. An inexact transform needs the linear term as a mask does,
    since its aliasing is uneven over the sky. Each sky has a slope of its own, so the error bar
    grows with |f_NL| from `sigma`, its value at 0.
    """

    capacity = None
    caveat = None
    valid = True

    def __init__(self, tables: RadialTables, simulator: Simulator) -> None:
        self.instrument = instrument = simulator.instrument
        if len(instrument.channels) > 1:
            raise Withheld("it takes one channel")
        if instrument.foregrounds:
            raise Withheld("it cannot marginalise over the foregrounds")
        if is_aliased(instrument):
            raise Withheld("the sky has multipoles that this nside cannot resolve")
        self.inpaint = Inpainter(instrument.mask)
        (channel,) = instrument.channels
        self.ksw = KSW.build(tables, channel.transfer, mean_noise(instrument, channel))
        self.sigma = self.ksw.fisher_sigma
        # It is cubic in the maps, so an error in the gain scales both its mean and its scatter.
        largest = np.abs(simulator.priors.bounds["fnl"]).max() / self.sigma
        if (3 * gain_sigma(instrument)) ** 2 * (1 + largest**2) > TOLERATED_VARIANCE:
            raise Withheld("it cannot marginalise over the gain, and its error matters here")
        inexact = not is_isotropic(instrument) or instrument.nside > LARGEST_EXACT_NSIDE
        own = replace(simulator, sky=FnlSky(tables))
        pairs = self._pairs(own, CALIBRATION_SKIES if inexact else SLOPE_SKIES)
        if inexact:
            self._calibrate(pairs)
        slopes = [self.ksw.slopes(*pair) for pair in pairs[-SLOPE_SKIES // SKIES_AT_ONCE :]]
        self.slope_scatter = float(np.std(slopes))

    def measure(self, maps: Array) -> Array:
        return self.ksw(self._coefficients(maps))

    def estimate(self, measurements: Array) -> Estimates:
        mean = measurements[:, None]
        sigma = np.hypot(self.sigma, self.slope_scatter * mean)
        offsets = ndtri((np.arange(DRAWS) + 0.5) / DRAWS)
        draws = mean[:SAMPLED_MAPS] + sigma[:SAMPLED_MAPS] * offsets
        quantiles = mean + sigma * ndtri(LEVELS)
        return Estimates(mean, sigma, quantiles[:, None], draws[..., None])

    def _coefficients(self, maps: Array) -> Array:
        return analyse(self.inpaint(maps), self.instrument.lmax)

    def _pairs(self, simulator: Simulator, count: int) -> list[tuple[Array, Array]]:
        """Batches of a^G and a^NG, observed as the data are."""
        pairs = []
        for start in range(0, count, SKIES_AT_ONCE):
            skies = simulator.simulate(CALIBRATION_SEED, "val", range(start, start + SKIES_AT_ONCE))
            assert skies.response is not None
            gaussian = skies.at(np.zeros(1)).maps
            pairs.append((self._coefficients(gaussian), self._coefficients(skies.response)))
        return pairs

    def _calibrate(self, pairs: list[tuple[Array, Array]]) -> None:
        # The scatter is measured on other skies than the mean field, which would flatter it.
        self.ksw = self.ksw.with_linear_term(gaussian for gaussian, _ in pairs[::2])
        self.ksw = self.ksw.calibrated(pairs)
        at_zero = np.concatenate([self.ksw(gaussian) for gaussian, _ in pairs[1::2]])
        self.sigma = float(np.sqrt(np.mean(at_zero**2)))
