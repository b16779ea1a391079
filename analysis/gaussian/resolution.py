"""Up to which multipole a whole map's coefficients are what the harmonic likelihood takes them for.

Near the grid's limit they are not. A least-squares fit gathers the noise into a few mixtures of
modes, so its power scatters more than that of 2ℓ + 1 independent ones. And multipoles that the
fit does not reach leak into those that it does.
"""

from dataclasses import replace

import numpy as np

from cmbforge.analysis.gaussian.full_sky import FullSky
from cmbforge.analysis.gaussian.sky_spectra import invert
from cmbforge.analysis.unit_cube import spread
from cmbforge.simulations.conventions import Array, multipoles
from cmbforge.simulations.harmonics import cross_spectra, draw_coefficients
from cmbforge.simulations.least_squares import LARGEST_EXACT_NSIDE, analyse, noise_unevenness
from cmbforge.simulations.sphere.transform import synthesise

TOLERATED_VARIANCE = 0.03  # of the posterior's: 68% intervals then cover 67.3%
BIAS_WEIGHT = 3  # a leak moves every estimate the same way, so only 0.1 σ of it is tolerated
PROBES = 8


def resolved(model: FullSky) -> FullSky:
    """The model, cut at the highest multipole that keeps its error bars true over the prior."""
    rng = np.random.default_rng(0)
    points = spread(model.spectra.priors, PROBES)
    unevenness = noise_unevenness(model.instrument.nside, model.lmax, model.kept.shape[1])
    unstated = np.mean([_unstated(model, point, unevenness, rng) for point in points], axis=0)
    highest = np.flatnonzero(unstated < TOLERATED_VARIANCE).max(initial=-1)
    return replace(model, highest=int(highest))


def _unstated(
    model: FullSky, point: Array, unevenness: Array | None, rng: np.random.Generator
) -> Array:
    """The mean square error in the estimated parameters that the likelihood leaves out, in σ², if
    it stops at each ℓ.
    """
    precision, _ = invert(model.covariance(point))
    slopes = model.slopes(point)
    weights = precision @ slopes @ precision  # of each measured C_ℓ in the score
    information = np.einsum("l,alij,blji->lab", model.modes / 2, weights, slopes).cumsum(axis=0)
    excess = np.zeros_like(information)
    if unevenness is not None:
        noisy = np.diagonal(weights, axis1=-2, axis2=-1) * model.white_noise
        noisy *= 1 + model.spectra.noise_excess(point)
        pairs = np.einsum("alf,flgk,bkg->lkab", noisy, unevenness, noisy) / 2
        excess += np.einsum("llab->lab", pairs.cumsum(axis=0).cumsum(axis=1))
    if model.instrument.lmax > model.lmax or model.instrument.nside > LARGEST_EXACT_NSIDE:
        leaked = _leaked(model, point, rng)
        score = np.einsum("l,alij,lji->la", model.modes / 2, weights, leaked).cumsum(axis=0)
        excess += BIAS_WEIGHT * score[:, :, None] * score[:, None, :]
    information += np.diag(model.spectra.cube.information)
    if model.spare:
        information += model.spare.information(model.spectra, point)
    count = len(model.spectra.estimated)
    rows = np.linalg.inv(information)[:, :count]
    ratio = np.linalg.solve(rows[..., :count], rows @ excess @ rows.mT)
    unstated: Array = np.trace(ratio, axis1=1, axis2=2)
    return unstated


def _leaked(model: FullSky, point: Array, rng: np.random.Generator) -> Array:
    """What the grid changes in the spectra of one sky and its coloured noise."""
    instrument = model.instrument
    sky = draw_coefficients(model.spectra(point)[None], rng=rng)
    drawn = []
    for channel in instrument.channels:
        coloured = instrument.noise_sketch(channel)[1].T[..., None] * np.eye(sky.shape[1])
        beam = channel.transfer[:, multipoles(instrument.lmax)].astype(np.float32)
        drawn.append(beam * sky + draw_coefficients(coloured[None], rng=rng))
    true = np.concatenate(drawn)
    fitted = analyse(synthesise(true, instrument.nside), model.lmax)
    both = np.stack([fitted, true[..., : fitted.shape[-1]]])
    measured, expected = cross_spectra(model.average(both))
    change: Array = measured - expected
    return change
