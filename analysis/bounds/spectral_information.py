"""The Fisher matrix of the spectra between all channels, with the nuisances marginalised."""

import numpy as np

from cmbforge.analysis.gaussian.aliasing import sampled_spectra
from cmbforge.analysis.gaussian.full_sky import AUDIBLE, noise_levels, observed_multipoles
from cmbforge.analysis.gaussian.nuisances import gain_sigma, templates
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.sphere.transform import adjoint


def spectral_information(spectra: SkySpectra, instrument: Instrument) -> Array:
    """At the centre of the prior, `(parameter, parameter)`, for an instrument at its mean gain.

    The sky is taken as whole and the noise as even, and the result is scaled by f_sky. Aliased
    multipoles add their mean power. The templates and each channel's gain are marginalised.
    """
    count, centre = len(spectra.priors.names), spectra.priors.centre
    sky = np.concatenate([spectra(centre)[None], spectra.derivatives(centre)])
    signal, covariance = _channel_spectra(sky, spectra, instrument)
    # Row c has the σ of channel c's gain at that channel's fields.
    gains = np.kron(np.eye(len(instrument.channels)), np.ones(len(instrument.fields)))
    gains = gain_sigma(instrument) * gains[: len(gains) if instrument.is_uncertain("gain") else 0]
    lmax = len(covariance) - 1
    mean, spread = _template_modes(instrument, lmax)
    observed = np.tile(observed_multipoles(instrument, lmax), len(instrument.channels))

    totals: list[Array] = []
    for ell, rows in enumerate(observed):
        by_gain = gains[:, :, None] * signal[ell, 0]
        slopes = np.concatenate([signal[ell, 1:], by_gain + by_gain.mT])
        modes = slice(ell**2, (ell + 1) ** 2)
        shifts = np.zeros((len(slopes), len(rows), 2 * ell + 1))
        shifts[count:] = gains[:, :, None] * mean[:, modes]
        terms = _terms(
            covariance[ell][rows][:, rows],
            slopes[:, rows][:, :, rows],
            shifts[:, rows],
            spread[:, rows, modes],
        )
        totals = [a + b for a, b in zip(totals, terms, strict=True)] if totals else terms
    information = _without_amplitudes(*totals) * instrument.mask.mean()
    own, shared = information[:count, :count], information[count:, :count]
    of_gains = information[count:, count:] + np.eye(len(gains))
    marginal: Array = own - shared.T @ np.linalg.solve(of_gains, shared)
    return marginal


def _channel_spectra(
    sky: Array, spectra: SkySpectra, instrument: Instrument
) -> tuple[Array, Array]:
    """What the maps hold of each `(ℓ, field, field)` in `sky`, `(ℓ, spectrum, row, row)`, and
    the first of those with the noise, `(ℓ, row, row)`. The rows are channel × field.
    """
    beams = np.stack([channel.transfer for channel in instrument.channels])
    white, coloured = noise_levels(spectra, instrument, rounding_margin=AUDIBLE)
    seen = np.einsum("cfl,plfg,dgl->pcdfgl", beams, sky, beams)
    noise = np.einsum("cd,fg,cfl->cdfgl", np.eye(len(beams)), np.eye(sky.shape[-1]), coloured)
    sampled = sampled_spectra(np.concatenate([seen, noise[None]]), instrument.nside)
    sampled = sampled.transpose(5, 0, 1, 3, 2, 4).reshape(-1, len(sampled), *[white.size] * 2)
    flat = np.diag(white.ravel()) * 4 * np.pi / instrument.mask.size
    return sampled[:, :-1], sampled[:, 0] + sampled[:, -1] + flat


def _template_modes(instrument: Instrument, lmax: int) -> tuple[Array, Array]:
    """`templates` as coefficients, with the power that they would have on a whole sky."""
    rows, modes = len(instrument.channels) * len(instrument.fields), (lmax + 1) ** 2
    if not instrument.foregrounds:
        return np.broadcast_to(0.0, (rows, modes)), np.zeros((0, rows, modes))
    mean, spread = templates(instrument)
    maps = np.concatenate([mean[None], spread]).reshape(-1, len(instrument.fields), mean.shape[1])
    scale = 4 * np.pi / instrument.mask.size / np.sqrt(instrument.mask.mean())
    coefficients = scale * adjoint(maps, lmax).reshape(-1, rows, modes)
    return coefficients[0], coefficients[1:]


def _terms(covariance: Array, slopes: Array, shifts: Array, spread: Array) -> list[Array]:
    """One multipole's share of the arguments of `_without_amplitudes`.

    `slopes` and `shifts` are the derivatives of the covariance, `(parameter, row, row)`, and of
    the mean, `(parameter, row, m)`. `spread` is the templates, `(template, row, m)`.
    """
    whitening = np.linalg.inv(np.linalg.cholesky(covariance))
    slopes, shifts, spread = (
        whitening @ slopes @ whitening.T,
        whitening @ shifts,
        whitening @ spread,
    )
    moved = slopes[:, None] @ spread
    return [
        _dot(slopes, slopes) * spread.shape[-1] / 2 + _dot(shifts, shifts),
        _dot(spread, spread),
        _dot(moved, spread),
        _dot(moved, moved),
        _dot(shifts, spread),
    ]


def _without_amplitudes(
    known: Array, overlap: Array, once: Array, twice: Array, shift: Array
) -> Array:
    """The information once the templates T join the covariance, by Woodbury's identity.

    With all whitened, D the slopes of the covariance and μ those of the mean, the arguments are
    the information at known amplitudes, TᵀT, TᵀDT, TᵀDDT and μᵀT.
    """
    left = np.linalg.inv(np.eye(len(overlap)) + overlap)
    information: Array = (
        known
        - np.einsum("akbq,kq->ab", twice, left)
        + np.einsum("akq,bqk->ab", left @ once, left @ once) / 2
        - shift @ left @ shift.T
    )
    return information


def _dot(first: Array, second: Array) -> Array:
    return np.tensordot(first, second, ((-2, -1), (-2, -1)))
