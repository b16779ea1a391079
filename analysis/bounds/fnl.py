"""The Fisher bound on the amplitudes f_NL, from the bispectra."""

from dataclasses import replace
from functools import partial

import numpy as np

from cmbforge.analysis.bispectrum import fnl_fisher_matrix
from cmbforge.analysis.bounds.fisher import (
    NOT_RIGID,
    FisherBound,
    describe,
    marginal_sigma,
    span,
    uncounted_aliasing,
    without_figure,
)
from cmbforge.analysis.bounds.joint_errors import TRUTHS, mean_errors
from cmbforge.analysis.bounds.least_error import best_scores
from cmbforge.analysis.bounds.van_trees import tapered_mean
from cmbforge.analysis.gaussian.full_sky import FullSky, among, is_isotropic, mean_noise
from cmbforge.analysis.gaussian.nuisances import (
    at_best,
    at_centre,
    has_rigid_foregrounds,
    nuisance_titles,
)
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.unit_cube import spread
from cmbforge.simulations.conventions import Array, multipoles
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies.cmb import CmbSky
from cmbforge.simulations.skies.fnl import HasBispectrum, estimates_amplitudes, lens_of

TOLERATED_ALIASING = 0.02  # of the variance of the noise


class FnlBound:
    """For all channels together, with the noise spread evenly and the sky cut as f_sky.

    It is at f_NL = 0, where a channel's factors change the spectra alone, and so cost nothing.
    """

    @classmethod
    def applies(cls, simulator: Simulator) -> bool:
        """To a sky that `HasBispectrum`, of which amplitudes alone are estimated."""
        return estimates_amplitudes(simulator.sky, simulator.priors.names)

    def __init__(self, simulator: Simulator, multipoles: range) -> None:
        assert isinstance(simulator.sky, HasBispectrum)
        self.simulator, self.tables = simulator, simulator.sky.bispectrum()
        self.lens = lens_of(simulator.sky)
        resolved = range(2, min(self.tables.lmax + 1, 3 * simulator.instrument.nside))
        read = range(max(multipoles.start, 2), min(multipoles.stop, resolved.stop))
        self.read = None if read == resolved else read

    def compute(self) -> FisherBound:
        """The limit, and how it was found."""
        priors, given, tables = self.simulator.priors, self.simulator.instrument, self.tables
        unknowns, count = priors | self.simulator.sky_nuisances, len(priors)
        if unknowns.names != tables.names:
            reason = "the sky has nuisances, which its bispectrum does not describe"
            return without_figure(priors, reason, np.full(count, np.inf))
        clean = replace(given, foregrounds=())
        noise = _combined_noise(at_centre(clean))
        best = whole_sky = fnl_fisher_matrix(tables, None, noise)
        if clean.nuisances:
            best = fnl_fisher_matrix(tables, None, _combined_noise(at_best(clean)))
        # Twice the information leaves room for that in the trispectrum, and for uneven noise.
        ceiling = tapered_mean(priors, spread(priors, 64), 2 * best.diagonal()[:count])
        if not has_rigid_foregrounds(given):
            return without_figure(priors, NOT_RIGID, ceiling)
        if self._aliasing_matters(noise):
            return without_figure(priors, uncounted_aliasing(given), ceiling)

        approximations = [] if is_isotropic(given) else ["with even noise and scaled by f_sky"]
        if self.lens:
            noise = noise[: len(self.lens.added_power)] + self.lens.added_power
            approximations.append("with lensing in the spectra alone")
        if given.foregrounds:
            # A multipole that keeps a share of its modes counts as if it had that much more noise.
            share, power = self._share_of_modes(), np.einsum("lff->fl", tables.spectra)
            noise = (power + noise[: len(power)]) / share[: len(power)] - power
            approximations.append("with the modes that templates take spread over m")
        if given.foregrounds or self.read or self.lens:
            whole_sky = fnl_fisher_matrix(tables, 1.0 * among(self.read, tables.lmax), noise)
        information = whole_sky * given.mask.mean()
        from_priors = np.diag((np.arange(len(unknowns)) >= count) / unknowns.sigma**2)
        marginal = marginal_sigma(information + from_priors)[:count]
        sigma = dict(zip(priors, marginal.tolist(), strict=True))
        reach = span(self.read) if self.read else f"up to ℓ = {tables.lmax}"
        source = f"the bispectrum {reach}, at f_NL = 0"
        method = describe(source, approximations, nuisance_titles(self.simulator))
        bound = FisherBound(sigma, method, ceiling, multipoles=self.read)
        if len(unknowns) > 1:
            return replace(bound, joint_errors=partial(_joint_errors, unknowns, information, count))
        mae, r2 = best_scores(marginal.item(), *priors.values())
        return replace(bound, best_scores={"mae": mae, "r2": r2})

    def _aliasing_matters(self, noise: Array) -> bool:
        """Aliased multipoles are noise to the others, yet still carry the squeezed triangles."""
        instrument = self.simulator.instrument
        unresolved = np.arange(3 * instrument.nside, self.tables.lmax + 1)
        power = np.einsum("lff->fl", self.tables.spectra)
        folded = (power / noise[: len(power)])[:, unresolved] @ (2 * unresolved + 1)
        return bool(np.any(folded / instrument.mask.size > TOLERATED_ALIASING))

    def _share_of_modes(self) -> Array:
        """What marginalising over the foregrounds leaves of each multipole, `(field, ℓ)`."""
        instrument, tables = at_centre(self.simulator.instrument), self.tables
        first, scalar = int(instrument.fields == "QU"), tables.spectra.shape[-1]
        theory = np.zeros((tables.lmax + 1, 3, 3))
        theory[:, first : first + scalar, first : first + scalar] = tables.spectra
        fixed = SkySpectra(CmbSky(instrument.fields, theory), Priors({"fnl": (0, 1)}))
        model = FullSky(fixed, instrument)
        variance = np.einsum("lff->fl", model.covariance(np.zeros(1)))
        ell = multipoles(model.lmax)
        whitened = model.residual_templates / np.sqrt(variance[:, ell] * instrument.mask.mean())
        flat = whitened.reshape(len(whitened), -1)
        shapes, sizes, _ = np.linalg.svd(flat.T, full_matrices=False)
        taken = (shapes**2 @ (sizes**2 / (1 + sizes**2))).reshape(len(variance), -1)
        share = np.ones((len(variance), tables.lmax + 1))
        share[:, : model.lmax + 1] -= [np.bincount(ell, row) / model.modes for row in taken]
        return share


def _joint_errors(unknowns: Priors, information: Array, estimated: int) -> Array:
    everywhere = np.broadcast_to(information, (TRUTHS, *information.shape))
    return mean_errors(unknowns, spread(unknowns, TRUTHS), everywhere)[:estimated]


def _combined_noise(instrument: Instrument) -> Array:
    """N_ℓ of the best average of the channels, freed of their beams, `(field, ℓ)`."""
    beams = np.array([channel.transfer for channel in instrument.channels])
    noises = np.array([mean_noise(instrument, channel) for channel in instrument.channels])
    noise: Array = 1 / np.sum(beams**2 / noises.clip(1e-30), axis=0).clip(1e-30)
    return noise


PART = FnlBound
