"""The spectra of a Wiener-filtered map, summed in bands, and their response to the sky's."""

from functools import cached_property

import numpy as np
from scipy.linalg import orth

from cmbforge.analysis.gaussian.full_sky import observed_multipoles
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import Array, multipoles
from cmbforge.simulations.harmonics import cross_spectra
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.sphere.transform import adjoint
from cmbforge.simulations.weighting.system import depth_of
from cmbforge.simulations.weighting.wiener import WienerFilter

MAPS_AT_ONCE = 16
OTHER_STEPS = 4  # of the filter, that would cost as much as all the rest of the work on a map
FAINTEST = 1e-6  # the ratio of signal to noise below which a multipole is left out


def band_edges(read: range) -> Array:
    """Single multipoles below 10, then bands a fifth of ℓ wide, up to a sixteenth of the last ℓ."""
    edges, widest = [read.start], max(read.stop // 16, 4)
    while edges[-1] < read.stop:
        edges.append(edges[-1] + int(np.clip(edges[-1] // 5, 1, widest)))
    return np.minimum(edges, read.stop)


class Quadratic:
    """P_b = the mean of x xᵀ over the modes of band b, a matrix between the harmonic fields.

    x is the filtered map, with its channels averaged under inverse-noise weights, scaled to about
    unit variance, and with the shape of each rigid foreground taken out. P is what an optimal
    quadratic estimator rests on (Tegmark 1997), and is never negative.

    Args:
        gaussian: The experiment.
        edges: The first ℓ of each band, and one past the last ℓ of all. They must rise.
        survey: What the filter is made from, if not the experiment's own.

    Raises:
        Withheld: If the bands hold no signal.
    """

    def __init__(self, gaussian: GaussianModel, edges: Array, survey: Survey | None = None) -> None:
        simulator, self.instrument = gaussian.simulator, gaussian.instrument
        priors = simulator.priors | simulator.sky_nuisances
        survey = survey or Survey.of(self.instrument, priors, simulator.sky)
        self.filter = survey.filter(self.instrument.fields, lmax=int(edges[-1]) - 1)
        self.edges, self._templates = edges, survey.templates
        weights = _weights(gaussian, self.filter)
        ell = np.arange(weights.shape[-1])
        self._members = (edges[:-1, None] <= ell) & (ell < edges[1:, None])
        self._weights = (weights * self._members.any(axis=0)).astype(np.float32)
        self.modes: Array = self._members * (2 * ell + 1) @ self._weights.any(axis=0).T
        """How many each band has, on the whole sky, `(band, field)`."""
        if not self.modes.any():
            raise Withheld("the multipoles that are read hold no signal")

    def __call__(self, maps: Array) -> Array:
        """From `(sample, channel × field, cell)` to `(sample, band, field, field)`."""
        batches = np.split(maps, range(MAPS_AT_ONCE, len(maps), MAPS_AT_ONCE))
        sums = [_sums(self.coefficients(batch)) for batch in batches]
        powers: Array = np.einsum("bl,slfg->sbfg", self._members, np.concatenate(sums))
        return powers * self._per_mode

    def coefficients(self, maps: Array) -> Array:
        """From `(sample, channel × field, cell)` to x, `(sample, field, mode)`."""
        return self._cleaned(self._filtered(maps))

    def follow(self, schedule: Array) -> None:
        """Take the `WienerFilter.schedule` that was found elsewhere, and rehearse none."""
        own = self.filter
        self.filter = WienerFilter(own.fields, own.weights, own.covariance, schedule=schedule)

    @property
    def seconds(self) -> float:
        """Roughly what one map costs one core."""
        return (self.filter.steps + OTHER_STEPS) * self.filter.step_seconds

    def windows(self, bands: Array, *, rng: np.random.Generator) -> Array:
        """One random estimate of ∂⟨P_b⟩/∂C_ℓ for each of `bands`, `(b, f, f, ℓ, field, field)`.

        Signs drawn within the band go backward through every step from the sky to x (Hutchinson
        1989). The estimate scatters about as much as the band of one sky does.
        """
        instrument, count = self.instrument, self.modes.shape[1]
        ell = multipoles(self.filter.lmax)
        signs = rng.choice(np.float32([-1, 1]), (len(bands), len(ell)))
        signs *= self._members[bands][:, ell]
        probes = signs[:, None, None] * np.eye(count, dtype=np.float32)[..., None]
        probes = self._cleaned(probes.reshape(-1, count, len(ell)))
        by_row = probes[:, None] * self._weights[..., ell]
        maps = self.filter.transposed(by_row.reshape(len(probes), -1, len(ell)))
        by_channel = np.split(instrument.preparation.project(maps), len(instrument.channels), 1)
        sky = sum(
            adjoint(part, instrument.lmax) * channel.transfer[:, multipoles(instrument.lmax)]
            for part, channel in zip(by_channel, instrument.channels, strict=True)
        )
        sums = _sums(np.reshape(sky, (len(bands), count**2, -1)))
        windows = sums.reshape(len(bands), -1, *[count] * 4).transpose(0, 2, 4, 1, 3, 5)
        scaled: Array = windows * self._per_mode[bands, ..., None, None, None]
        return scaled

    def _filtered(self, maps: Array) -> Array:
        weights = self._weights[..., multipoles(self.filter.lmax)]
        filtered = self.filter(maps).reshape(len(maps), *weights.shape)
        average: Array = np.einsum("scfm,cfm->sfm", filtered, weights)
        return average

    def _cleaned(self, coefficients: Array) -> Array:
        if self._templates is None:
            return coefficients
        overlaps = coefficients.reshape(len(coefficients), -1) @ self._shapes
        cleaned: Array = coefficients - (overlaps @ self._shapes.T).reshape(coefficients.shape)
        return cleaned

    @cached_property
    def _shapes(self) -> Array:
        """Of the filtered templates, orthonormal, `(field × mode, shape)`."""
        assert self._templates is not None
        columns = self._filtered(self._templates).reshape(len(self._templates), -1).T.astype(float)
        shapes: Array = orth(columns / np.linalg.norm(columns, axis=0).clip(1e-300))
        return shapes.astype(np.float32)

    @property
    def _per_mode(self) -> Array:
        scale: Array = self.modes.clip(1) ** -0.5
        return scale[:, :, None] * scale[:, None, :]


def _sums(coefficients: Array) -> Array:
    """Over m, of the products of `(sample, field, mode)`, as `(sample, ℓ, field, field)`."""
    spectra = cross_spectra(coefficients)
    sums: Array = spectra * (2 * np.arange(spectra.shape[1]) + 1)[:, None, None]
    return sums


def _weights(gaussian: GaussianModel, wiener: WienerFilter) -> Array:
    """Of each channel's Wiener estimate in x, `(channel, field, ℓ)`, as if the sky were whole."""
    instrument, read = gaussian.instrument, np.s_[..., : wiener.lmax + 1]
    beams = np.array([channel.transfer for channel in instrument.channels])[read]
    signal = gaussian.sky.mean_power.T[read] * observed_multipoles(instrument, wiener.lmax).T
    white = 1 / depth_of(wiener.weights).reshape(*beams.shape[:2], 1)
    noise = white + np.array([instrument.noise_sketch(c)[1] for c in instrument.channels])[read]
    smooth = np.einsum("lrr->rl", wiener.covariance).reshape(beams.shape)
    precision = np.sum(beams**2 / noise, axis=0)
    weights: Array = np.divide(
        beams * (smooth + white) / noise,
        smooth * np.sqrt(precision * (1 + precision * signal)),
        out=np.zeros(beams.shape),
        where=beams**2 * signal > FAINTEST * noise,
    )
    return weights
