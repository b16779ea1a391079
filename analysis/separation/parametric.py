"""Dust and synchrotron as Gaussian fields with power-law spectra, and the moments of their laws."""

import numpy as np

from cmbforge.analysis.separation.powers import differences
from cmbforge.analysis.separation.response import Response
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.bands import Band
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.units import KELVIN_PER_GHZ, cmb_per_rayleigh_jeans

PIVOT_GHZ, PIVOT_ELL = np.array([353.0, 23.0]), 80  # of dust and of synchrotron
BY_FIELD = {"log_amplitude": 5.0, "log_moment_share": 0.6}
"""The σ of each normal prior, for each emitter in each field."""
SHAPES = {
    "slope": [(-0.3, 0.5), (-0.7, 0.5)],
    "index": [(1.55, 0.2), (-3.1, 0.3)],
    "curvature": [(0.01, 0.05), (-0.02, 0.06)],
    "log_index_rms": [(-2.2, 1.1), (-2.2, 1.1)],
    "moment_slope": [(0.3, 0.6), (0.3, 0.6)],
    "moment_bend": [(0.0, 0.25), (0.0, 0.25)],
    "log_second_moment": [(-0.7, 0.8), (-0.7, 0.8)],
    "log_mismatch": [(0.0, 1.0), (0.0, 1.0)],
}
"""The mean and σ of each normal prior, for dust and for synchrotron."""
SINGLES = {
    "log_temperature": (np.log(19.6), 0.15),
    "log_temperature_rms": (-2.5, 1.0),
    "correlation": (0.1, 0.4),
}
"""The same for the dust's temperature in K and its relative rms, and the atanh of a correlation."""


def require_frequencies(instrument: Instrument) -> None:
    """Raise `Withheld` unless the emission laws can be taken to every channel."""
    if not instrument.bands:
        raise Withheld("a channel has no frequency_ghz")


class ParametricForegrounds:
    """The foregrounds' part of the band powers, G Gᵀ, as a function of a point in its parameters.

    Each has D_ℓ = A (ℓ / 80)^slope in each field, in µK²_CMB at its pivot ν₀. Its law is
    exp(index × L + curvature × L²), where L = ln(ν / ν₀), times a black body for dust. An index
    that varies over the sky adds fields with that law times L and L², which are its first and
    second moments, and the dust's temperature adds one more. The moments have their own slope,
    bend and share of each field. Last come the fields that `beam_mismatch` adds.

    A point has `BY_FIELD`, `SHAPES` and `SINGLES`, in that order.
    """

    def __init__(self, instrument: Instrument, response: Response) -> None:
        self._rows, self._fields = differences(instrument), response.windows.shape[-1]
        self._bands = _stacked(instrument.bands[: len(instrument.first_split)])
        self._mismatch = response.mismatch
        ell = np.arange(response.windows.shape[1]).clip(1)
        self._log_ell = np.log(ell / PIVOT_ELL)
        read = np.einsum("slff->l", response.windows)
        self._bend = (self._log_ell - np.average(self._log_ell, weights=read)).clip(-2, 2) ** 2
        per_d_ell = np.einsum("slff,l->fls", response.windows, 2 * np.pi / (ell * (ell + 1)))
        self._windows = per_d_ell.reshape(-1, len(response.windows))
        amplitudes = [(0.0, width) for width in BY_FIELD.values() for _ in range(2 * self._fields)]
        shapes = [prior for pair in SHAPES.values() for prior in pair]
        self.centre, self.widths = np.transpose([*amplitudes, *shapes, *SINGLES.values()])
        """Of the normal priors, `(parameter,)`. The amplitudes' centre is for a fit to set."""

    def named(self, points: Array) -> dict[str, Array]:
        """Views of `(..., parameter)`: each of `BY_FIELD` as `(..., emitter, field)`, of `SHAPES`
        as `(..., emitter)`, and of `SINGLES` as `(..., 1)`.
        """
        sizes = [2 * self._fields] * len(BY_FIELD) + [2] * len(SHAPES) + [1] * len(SINGLES)
        parts = np.split(points, np.cumsum(sizes)[:-1], axis=-1)
        views = dict(zip([*BY_FIELD, *SHAPES, *SINGLES], parts, strict=True))
        return views | {name: views[name].reshape(*points.shape[:-1], 2, -1) for name in BY_FIELD}

    def factors(self, points: Array) -> Array:
        """Gᵀ, from `(point, parameter)` to `(slot, point, component, row)`.

        The first two components are the dust and the synchrotron at their mean laws.
        """
        values = self.named(points)
        heights, log_ell = values["log_amplitude"], self._log_ell
        shapes = values["slope"][..., None] * log_ell
        tilt, bend = values["moment_slope"][..., None], values["moment_bend"][..., None]
        departures = tilt * log_ell + bend * self._bend
        mean = self._amplitudes(heights, shapes)
        varied = self._amplitudes(heights + values["log_moment_share"], shapes + departures)
        rms = np.exp(values["log_index_rms"])
        second = rms**2 / np.sqrt(2) * np.exp(values["log_second_moment"])
        warmth = np.exp(values["log_temperature_rms"]) * varied[..., :1]
        amplitudes = np.concatenate([mean, rms * varied, second * varied, warmth], axis=-1)
        factors = amplitudes[..., None] * self._laws(values)

        mismatch, leak = self._mismatch[:, None], np.exp(values["log_mismatch"])[..., None]
        strays = np.sqrt(leak)[:, :, None] * factors[:, :, :2, None] * mismatch[:, :, None, 1:]
        factors[:, :, :2] *= 1 + leak * mismatch[:, :, :1]
        correlation = np.tanh(values["correlation"])
        factors[:, :, 0] += correlation * factors[:, :, 1]
        factors[:, :, 1] *= np.sqrt(1 - correlation**2)
        strays = strays.reshape(*strays.shape[:2], -1, factors.shape[-1])
        return np.tensordot(np.concatenate([factors, strays], axis=2), self._rows, (-1, -1))

    def _amplitudes(self, heights: Array, shapes: Array) -> Array:
        """The root of each band power at the pivot, `(slot, point, emitter)`.

        ln D_ℓ is the sum of `(point, emitter, field)` and `(point, emitter, ℓ)`.
        """
        spectra = np.exp(heights)[..., None] * np.exp(shapes)[..., None, :]
        powers = spectra.reshape(2 * len(shapes), -1) @ self._windows
        roots: Array = np.sqrt(powers.T.clip(0)).reshape(-1, len(shapes), 2)
        return roots

    def _laws(self, values: dict[str, Array]) -> Array:
        """What each channel reads of each component, `(point, component, channel)`."""
        index, curvature = (values[name][..., None, None] for name in ("index", "curvature"))
        kelvin = np.exp(values["log_temperature"])[..., None, None]
        pivots = PIVOT_GHZ[:, None, None]
        units = np.reshape([cmb_per_rayleigh_jeans(pivot) for pivot in PIVOT_GHZ], pivots.shape)

        def brightness(ghz: Array) -> Array:
            distance = np.log(ghz / pivots)
            laws = np.exp(index * distance + curvature * distance**2) / units
            x, x_0 = (KELVIN_PER_GHZ * each / kelvin for each in (ghz, pivots[0]))
            laws[:, :1] *= x / np.expm1(x) * np.expm1(x_0) / x_0
            warming = laws[:, :1] * (x_0 / np.expm1(-x_0) - x / np.expm1(-x))
            return np.concatenate([laws, laws * distance, laws * distance**2, warming], axis=1)

        return self._bands.average(brightness)


def _stacked(bands: list[Band]) -> Band:
    """All of them as one, `(channel, node)`. The shorter ones get nodes of no weight."""
    gaps = [(0, max(len(other.weights) for other in bands) - len(b.weights)) for b in bands]
    pairs = list(zip(bands, gaps, strict=True))
    return Band(
        np.array([np.pad(band.frequencies_ghz, gap, "edge") for band, gap in pairs]),
        np.array([np.pad(band.weights, gap) for band, gap in pairs]),
    )
