"""The mean of the band powers, as a function of the unknowns."""

from collections.abc import MutableMapping

import numpy as np
from scipy.optimize import nnls

from cmbforge.analysis.bands.monte_carlo import (
    Effort,
    mean_windows,
    rehearse_once,
    simulated_powers,
)
from cmbforge.analysis.bands.quadratic import Quadratic
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.threads import Spread

MEMO_NAMES = ("bandpowers_windows", "bandpowers_powers", "bandpowers_values")
POINTS_AT_ONCE = 512
REWEIGHTINGS = 5
LEAST_PIVOT = 1e-6  # of a field's power, that the fields before it do not explain


class BandModel:
    """⟨P_b⟩ = Σ_ℓ W_bℓ C_ℓ + N_b.

    Random probes give the shape of each window W. Skies from the prior then give its height and
    the noise bias N, far more cheaply, as one sky serves every band.

    Args:
        gaussian: The experiment.
        edges: As for `Quadratic`.
        spread: What shares out the probes and the skies.
        memo: Where they are looked up and kept. It must be for this experiment and these edges.

    Raises:
        Withheld: If a nuisance matters that it cannot allow for, or the bands hold no signal.
    """

    def __init__(
        self,
        gaussian: GaussianModel,
        edges: Array,
        spread: Spread,
        memo: MutableMapping[str, Array],
    ) -> None:
        gaussian.require_all_nuisances()
        simulator, self.spectra = gaussian.simulator, gaussian.spectra
        self.quadratic = Quadratic(gaussian, edges)
        rehearse_once(self.quadratic, spread, memo, "bandpowers_schedule")
        self.effort = Effort.of(self.quadratic)
        if not all(name in memo for name in MEMO_NAMES):
            windows = mean_windows(self.quadratic, self.effort.probes, spread)
            skies = simulated_powers(self.quadratic, simulator, self.effort.skies, spread)
            memo.update(zip(MEMO_NAMES, (windows, *skies), strict=True))
        windows, powers, values = (memo[name].astype(float) for name in MEMO_NAMES)
        drawn = (simulator.priors | simulator.nuisances).named(values)
        self.powers: Array = powers
        """Of the simulated skies, `(sky, band, field, field)`."""
        self.points: Array = np.column_stack([drawn[name] for name in self.spectra.priors])
        """Their unknowns, `(sky, unknown)`."""
        self.windows: Array = windows
        """W, `(band, field, field, ℓ, field, field)`, in 1/µK²."""
        self._fit_levels()

    def __call__(self, points: Array) -> Array:
        """From `(..., unknown)` to `(..., band, field, field)`. A field with no modes has 1."""
        level = 1 + self.spectra.noise_excess(points)
        adjustable = np.multiply.outer(level, self._adjustable)[..., None]
        mean: Array = self._signal(points) + self._bias + adjustable * np.eye(self._bias.shape[-1])
        return mean

    def _signal(self, points: Array) -> Array:
        return through_windows(self.windows, self.spectra, points)

    def _fit_levels(self) -> None:
        signal, modes = self._signal(self.points), self.quadratic.modes
        level = 1 + self.spectra.noise_excess(self.points)
        fitted, means = np.zeros((*modes.shape, 3)), np.ones((len(level), *modes.shape))
        for band, field in np.argwhere(modes):
            terms = np.column_stack([signal[:, band, field, field], np.ones_like(level), level])
            own = _levels(terms, self.powers[:, band, field, field], self.effort.probes[band])
            fitted[band, field], means[:, band, field] = own, terms @ own
        heights, fixed, self._adjustable = np.moveaxis(fitted, -1, 0)
        heights = np.sqrt(heights[:, :, None] * heights[:, None, :])
        self.windows *= heights[..., None, None, None]
        weights = 1 / (means[..., :, None] * means[..., None, :])
        crossed = np.average(self.powers - heights * signal, axis=0, weights=weights)
        is_auto = np.eye(modes.shape[1], dtype=bool)
        self._bias = np.where(is_auto, np.where(modes, fixed, 1)[..., None], crossed)


def through_windows(windows: Array, spectra: SkySpectra, points: Array) -> Array:
    """Σ_ℓ W C_ℓ: from `(*band, ℓ, field, field)` and `(*point, unknown)` to `(*point, *band)`."""
    flat = points.reshape(-1, points.shape[-1])
    parts = np.split(flat, range(POINTS_AT_ONCE, len(flat), POINTS_AT_ONCE))
    signal = [np.tensordot(spectra(part), windows, ((1, 2, 3), (-3, -2, -1))) for part in parts]
    return np.concatenate(signal).reshape(*points.shape[:-1], *windows.shape[:-3])


def _levels(terms: Array, powers: Array, probes: int) -> Array:
    """The amounts of `(sky, term)` that fit powers whose scatter is in proportion to their mean.

    The first amount is the window's height, for which a probe's 1 counts as much as a sky.
    """
    mean, anchor = np.full(len(powers), powers.mean()), np.sqrt(probes)
    for _ in range(REWEIGHTINGS):
        rows = np.vstack([terms / mean[:, None], [anchor, 0, 0]])
        amounts: Array = nnls(rows, np.r_[powers / mean, anchor])[0]
        mean = np.maximum(terms @ amounts, 1e-12 * powers.mean())
    return amounts


def whitening(means: Array) -> Array:
    """The lower-triangular Λ for which Λ M Λᵀ = 1, of `(..., field, field)`.

    Unlike LAPACK's factor, it survives a matrix that Monte Carlo error has left a hair indefinite.
    """
    count = means.shape[-1]
    rest = np.moveaxis(means, (-2, -1), (0, 1)).copy()
    rows = np.zeros_like(rest)
    rows[range(count), range(count)] = 1
    for field in range(count):
        pivot = np.maximum(rest[field, field], LEAST_PIVOT * means[..., field, field] + 1e-30)
        for later in range(field + 1, count):
            share = rest[later, field] / pivot
            rest[later] -= share * rest[field]
            rows[later] -= share * rows[field]
        rows[field] /= np.sqrt(pivot)
    return np.moveaxis(rows, (0, 1), (-2, -1))
