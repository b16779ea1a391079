"""The Fisher matrix of the spectra between all channels, with the nuisances marginalised."""

from typing import cast

import numpy as np

from cmbforge.analysis.gaussian.aliasing import sampled_spectra
from cmbforge.analysis.gaussian.full_sky import AUDIBLE, among, noise_levels, observed_multipoles
from cmbforge.analysis.gaussian.nuisances import at_centre, silent, templates, varying
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra, marginalised
from cmbforge.analysis.unit_cube import UnitCube
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Factor, Instrument
from cmbforge.simulations.polarisation import TURN_RATE
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.sphere.transform import adjoint

QUARTILES = (0.25, 0.75)


def spectral_information(sky: SkySpectra, instrument: Instrument) -> Array:
    """The `joint_information` on the estimated parameters, with every nuisance summed out."""
    joint, priors = joint_information(sky, instrument)
    return sky.without_nuisances(marginalised(joint, priors))


def joint_information(
    sky: SkySpectra, instrument: Instrument, read: range | None = None
) -> tuple[Array, Array]:
    """The Fisher matrix of the sky's unknowns and then the channels' factors, and the inverse
    variance of each factor's prior. It is at the centre of the prior, and of the multipoles
    `read`, by default all.

    The sky is taken as whole and the noise as even, and the result is scaled by f_sky. Aliased
    multipoles add their mean power. The amplitudes of the templates are marginalised.
    """
    point = sky.priors.centre
    by_beam, by_noise, by_shift, priors = _factor_slopes(instrument)
    given, instrument = instrument, at_centre(instrument)
    covariance, slopes, cell_slopes = _channel_spectra(sky, point, instrument, by_beam, by_noise)
    lmax = len(covariance) - 1
    mean, spread = _template_modes(instrument, lmax)
    recoloured = _shift_modes(given, lmax) if by_shift.any() else None
    observed = np.tile(observed_multipoles(instrument, lmax), len(instrument.channels))
    observed &= among(read, lmax)[:, None]

    totals: list[Array] = []
    for ell, rows in enumerate(observed):
        modes = slice(ell**2, (ell + 1) ** 2)
        shifts = np.zeros((slopes.shape[1], len(rows), 2 * ell + 1))
        moved = by_beam[..., ell] @ mean[:, modes].reshape(*by_beam.shape[1:3], -1)
        if recoloured is not None:
            moved += by_shift[..., None, None] * recoloured[:, modes].reshape(moved.shape[1:])
        shifts[len(point) :] = moved.reshape(-1, *shifts.shape[1:])
        terms = _terms(
            covariance[ell][rows][:, rows],
            slopes[ell][:, rows][:, :, rows],
            shifts[:, rows],
            spread[:, rows, modes],
        )
        totals = [a + b for a, b in zip(totals, terms, strict=True)] if totals else terms
    information = _without_amplitudes(*totals)
    # A map has more values than these modes. The rest hold white noise alone.
    spare = max(0, instrument.mask.size - (lmax + 1) ** 2)
    if read is None or read.stop > lmax:
        information += spare * cell_slopes @ cell_slopes.T / 2
    return information * instrument.mask.mean(), priors


def _factor_slopes(instrument: Instrument) -> tuple[Array, Array, Array, Array]:
    """By each uncertain factor, the matrix that makes the signal's derivative from the signal,
    `(factor, channel, field, field, ℓ)`; the derivative of the logarithm of the noise's variance,
    `(factor, channel)`; that of `_shift_modes`, in the same shape; and its prior's information.
    A band's splits may share a factor.
    """
    channels, identity = instrument.channels, np.eye(len(instrument.fields))[..., None]
    each = [
        (number, factor, instrument.name_of(cast(Factor, factor), number))
        for number, channel in enumerate(channels)
        for factor in varying(channel.nuisances)
    ]
    priors = Priors({name: channels[number].nuisances[factor] for number, factor, name in each})
    by_beam = np.zeros((len(priors), len(channels), len(identity), *channels[0].transfer.shape))
    by_noise, by_shift = np.zeros((2, len(priors), len(channels)))
    for number, factor, name in each:
        row, centre = priors.names.index(name), priors[name].centre
        if factor == "noise_level":
            by_noise[row, number] = 2 / centre
        elif factor == "gain":
            by_beam[row, number] = identity / centre
        elif factor == "angle":
            by_beam[row, number, -2:, -2:] = TURN_RATE[..., None]
        elif factor == "band_shift":
            by_shift[row, number] = 1 / np.ptp(priors[name].quantile(np.array(QUARTILES)))
        else:  # the beam goes as B^(w²), and is B² at w = √2
            beam = channels[number].beam_change(np.array(2**0.5))
            by_beam[row, number] = identity * 2 * centre * np.log(beam)
    return by_beam, by_noise, by_shift, UnitCube(priors).information


def _channel_spectra(
    sky: SkySpectra, point: Array, instrument: Instrument, by_beam: Array, by_noise: Array
) -> tuple[Array, Array, Array]:
    """The covariance of the maps, `(ℓ, row, row)`, its derivatives, `(ℓ, unknown, row, row)`, and
    those of the logarithm of the white noise, `(unknown, row)`. The rows are channel × field.
    """
    beams = np.stack([channel.transfer for channel in instrument.channels])
    spectra = np.concatenate([sky(point)[None], sky.derivatives(point)])
    white, coloured = noise_levels(sky, instrument, rounding_margin=AUDIBLE)
    seen = np.einsum("cfl,plfg,dgl->pcdfgl", beams, spectra, beams)
    noise = np.einsum("cd,fg,cfl->cdfgl", np.eye(len(beams)), np.eye(beams.shape[1]), coloured)
    by_factor = np.einsum("pcfhl,cdhgl->pcdfgl", by_beam, seen[0])
    by_factor = by_factor + by_factor.transpose(0, 2, 1, 4, 3, 5)
    by_factor += by_noise[:, :, None, None, None, None] * noise
    seen[0] += noise
    sampled = sampled_spectra(np.concatenate([seen, by_factor]), instrument.nside)
    sampled = sampled.transpose(5, 0, 1, 3, 2, 4).reshape(-1, len(sampled), *[white.size] * 2)

    adjustable = white - noise_levels(sky, silent(instrument), rounding_margin=AUDIBLE)[0]
    cells = np.zeros((sampled.shape[1], *white.shape))
    cells[0], cells[len(spectra) :] = white, by_noise[..., None] * adjustable
    cells = cells.reshape(len(cells), -1)
    sampled = sampled + cells[..., None] * np.eye(white.size) * 4 * np.pi / instrument.mask.size
    return sampled[:, 0], sampled[:, 1:], cells[1:] / cells[0]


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


def _shift_modes(instrument: Instrument, lmax: int) -> Array:
    """The change in the templates' mean as each band crosses the `QUARTILES` of its shift."""
    low, high = (at_centre(instrument, {"band_shift": share}) for share in QUARTILES)
    change: Array = _template_modes(high, lmax)[0] - _template_modes(low, lmax)[0]
    return change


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
