"""What a network is measured against on f_NL skies: the KSW estimator and the Fisher bound."""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from cmbforge.analysis.bispectrum import best_scores, fnl_fisher_sigma
from cmbforge.analysis.estimates import LEVELS, SAMPLED_MAPS, Estimates
from cmbforge.analysis.fisher import FisherBound
from cmbforge.analysis.full_sky import is_isotropic
from cmbforge.analysis.ksw import KSW
from cmbforge.analysis.likelihoods import Withheld
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.inpainting import Inpainter
from cmbforge.simulations.instrument import Instrument
from cmbforge.simulations.least_squares import LARGEST_EXACT_NSIDE, analyse
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies.fnl import FnlSky

CALIBRATION_SKIES, SKIES_AT_ONCE = 400, 20
CALIBRATION_SEED = 2**63  # no experiment's
DRAWS = 1024


def fnl_bound(tables: RadialTables, simulator: Simulator) -> FisherBound:
    """For all channels together, with the noise spread evenly and the sky cut as f_sky."""
    instrument = simulator.instrument
    beams = np.array([channel.transfer for channel in instrument.channels])
    noises = np.array([_noise_spectrum(instrument, index) for index in range(len(beams))])
    noise = 1 / np.sum(beams**2 / noises.clip(1e-30), axis=0).clip(1e-30)
    sigma = fnl_fisher_sigma(tables, None, noise) / np.sqrt(instrument.mask.mean())
    method = f"from the bispectrum up to ℓ = {tables.lmax}, at f_NL = 0"
    if not is_isotropic(instrument):
        method = f"approximate, {method}, with even noise and scaled by f_sky"
    # Twice the information leaves room for that in the trispectrum, and for uneven noise.
    ceiling = 2 / (sigma**2 * instrument.mask.mean())
    mae, r2 = best_scores(sigma, *simulator.priors.bounds["fnl"])
    return FisherBound({"fnl": float(sigma)}, method, np.array([ceiling]), {"mae": mae, "r2": r2})


class KswEstimator:
    """The unbiased estimate, which ignores the prior, with a Gaussian error bar.

    Unless the sky is whole and its transform exact, simulated skies of its own set the linear
    term, the slope and the error bar. An inexact transform needs the linear term as a mask does,
    since its aliasing is uneven over the sky.
    """

    capacity = None

    def __init__(
        self, tables: RadialTables, simulator: Simulator, caveat: str | None = None
    ) -> None:
        self.caveat = caveat
        self.instrument = instrument = simulator.instrument
        if len(instrument.channels) > 1:
            raise Withheld("it takes one channel")
        if instrument.lmax >= 3 * instrument.nside:
            raise Withheld("the sky has multipoles that this nside cannot resolve")
        self.inpaint = Inpainter(instrument.mask)
        self.ksw = KSW.build(
            tables, instrument.channels[0].transfer, _noise_spectrum(instrument, 0)
        )
        self.sigma = self.ksw.fisher_sigma
        if not is_isotropic(instrument) or instrument.nside > LARGEST_EXACT_NSIDE:
            self._calibrate(replace(simulator, sky=FnlSky(tables)))

    def measure(self, maps: Array) -> Array:
        return self.ksw(self._coefficients(maps))

    def estimate(self, measurements: Array) -> Estimates:
        mean = measurements[:, None]
        draws = mean[:SAMPLED_MAPS] + self.sigma * ndtri((np.arange(DRAWS) + 0.5) / DRAWS)
        quantiles = mean[..., None] + self.sigma * ndtri(LEVELS)
        return Estimates(mean, np.full_like(mean, self.sigma), quantiles, draws[..., None])

    def _coefficients(self, maps: Array) -> Array:
        return analyse(self.inpaint(maps), self.instrument.lmax)

    def _calibrate(self, simulator: Simulator) -> None:
        pairs = []
        for start in range(0, CALIBRATION_SKIES, SKIES_AT_ONCE):
            skies = simulator.simulate(CALIBRATION_SEED, "val", range(start, start + SKIES_AT_ONCE))
            assert skies.response is not None
            gaussian = skies.at(np.zeros(1)).maps
            pairs.append((self._coefficients(gaussian), self._coefficients(skies.response)))
        # The scatter is measured on other skies than the mean field, which would flatter it.
        self.ksw = self.ksw.with_linear_term(gaussian for gaussian, _ in pairs[::2])
        self.ksw = self.ksw.calibrated(pairs)
        at_zero = np.concatenate([self.ksw(gaussian) for gaussian, _ in pairs[1::2]])
        self.sigma = float(np.sqrt(np.mean(at_zero**2)))


def _noise_spectrum(instrument: Instrument, channel: int) -> Array:
    variance, coloured = instrument.noise_sketch(instrument.channels[channel])
    white = variance[:, instrument.mask].mean(axis=1, keepdims=True)
    spectrum: Array = coloured + white * 4 * np.pi / instrument.mask.size
    return spectrum
