"""What the band powers between channels hold of the sky and of the noise."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from cmbforge.analysis.bands.freedom import band_freedom
from cmbforge.analysis.bands.model import through_windows
from cmbforge.analysis.bands.monte_carlo import Effort, calibration_skies, mean_windows
from cmbforge.analysis.bands.quadratic import MAPS_AT_ONCE
from cmbforge.analysis.gaussian.full_sky import observed_multipoles
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.separation.beam_mismatch import beam_mismatch
from cmbforge.analysis.separation.powers import ChannelPowers, differences
from cmbforge.simulations.conventions import Array, cell_area
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.instrument.survey import FAINTEST_BEAM
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.threads import Spread

ROUNDING = 1e-9  # of the CMB's power: the least noise that a row is given


@dataclass(frozen=True)
class Response:
    """⟨P⟩ = `noise` + Σ_ℓ `windows` × the spectra between the rows, for each slot."""

    windows: Array
    """`(slot, ℓ, field, field)`, in 1/µK²."""
    noise: Array
    """`(slot, row, row)`."""
    freedom: Array
    """The number of independent modes, `(slot,)`."""
    fields: Array
    """The number of each slot's field, `(slot,)`. A field's slots are in the order of ℓ."""
    mismatch: Array
    """As `beam_mismatch` gives it."""

    def signal(self, spectra: SkySpectra, points: Array) -> Array:
        """The CMB's part in the last row: from `(..., unknown)` to `(..., slot)`."""
        return through_windows(self.windows, spectra, points)

    @classmethod
    def measured(
        cls, powers: ChannelPowers, simulator: Simulator, skies: int, spread: Spread
    ) -> Self:
        """From random probes, and from so many skies with no foregrounds.

        The probes give each window's shape. The skies give its height from their bare CMB, the
        noise from all the rest, and the number of modes from their scatter. So the noise includes
        what unlike beams and uncertain gains leave of the CMB in the differences.
        """
        quadratic, slots, spectra = powers.quadratic, powers.slots, GaussianModel(simulator).sky
        windows = mean_windows(quadratic, Effort.of(quadratic).probes, spread)
        windows = np.einsum("bff...->bf...", windows)[slots].astype(float)
        clear = replace(simulator, instrument=replace(simulator.instrument, foregrounds=()))
        starts, seconds = range(0, skies, MAPS_AT_ONCE), skies * powers.seconds
        results = spread(partial(_clear_skies, powers, clear), starts, core_seconds=seconds)
        bare, noises, totals, values = map(np.concatenate, zip(*results, strict=True))

        signal = through_windows(windows, spectra, unknowns(clear, values))
        heights = bare.sum(axis=0) / signal.sum(axis=0)
        noise = _regular(noises.mean(axis=0), bare.mean(axis=0))
        weights = least_variance_weights(noise)
        means = heights * signal + combined(noise, weights)
        excess = np.zeros((*slots.shape, len(means)))
        excess[slots] = (combined(totals, weights) / means - 1).T
        freedom = band_freedom(quadratic, excess.swapaxes(0, 1))[slots]
        windows *= heights[:, None, None, None]
        return cls(windows, noise, freedom, np.nonzero(slots)[1], beam_mismatch(powers, windows))

    @classmethod
    def ideal(cls, instrument: Instrument, spectra: SkySpectra, edges: Array) -> Self:
        """Of a whole sky with even noise, and with f_sky of its modes. E and B do not mix."""
        ell, count = np.arange(instrument.lmax + 1), len(instrument.fields)
        members = (edges[:-1, None] <= ell) & (ell < edges[1:, None])
        modes = (
            members[:, None] * (2 * ell + 1) * observed_multipoles(instrument, instrument.lmax).T
        )
        slots = modes.any(axis=-1)
        fields, modes = np.nonzero(slots)[1], modes[slots]
        shares = modes / modes.sum(axis=1, keepdims=True)
        windows = np.einsum("sl,sf,sg->slfg", shares, *[np.eye(count)[fields]] * 2)

        noises = []
        for channel in instrument.channels:
            variance, coloured = instrument.noise_sketch(channel)
            white = cell_area(instrument.nside) * np.median(variance[:, instrument.mask], axis=1)
            noises.append((white[:, None] + coloured) / channel.transfer.clip(FAINTEST_BEAM) ** 2)
        rows = differences(instrument)
        by_split = np.einsum("csl,sl->sc", np.array(noises)[:, fields], shares)
        averaged = by_split.reshape(len(fields), -1, len(rows)).mean(axis=1) / instrument.splits
        signal = through_windows(windows, spectra, spectra.priors.centre)
        noise = _regular(rows * averaged[:, None] @ rows.T, signal)
        freedom = instrument.mask.mean() * modes.sum(axis=1)
        return cls(windows, noise, freedom, fields, np.zeros((len(fields), 1, len(rows))))


def unknowns(simulator: Simulator, values: Array) -> Array:
    """From all that some skies were drawn at to the sky's own unknowns, `(sky, unknown)`."""
    drawn = (simulator.priors | simulator.nuisances).named(values)
    return np.column_stack([drawn[name] for name in GaussianModel(simulator).sky.priors])


def least_variance_weights(matrices: Array) -> Array:
    """Of the rows, `(..., row)`: those that keep the CMB, and least of `(..., row, row)`."""
    slopes = np.linalg.solve(matrices[..., :-1, :-1], matrices[..., :-1, -1:])[..., 0]
    return np.concatenate([-slopes, np.ones_like(slopes[..., :1])], axis=-1)


def combined(matrices: Array, weights: Array) -> Array:
    """wᵀ M w, from `(..., row, row)` and `(..., row)`."""
    power: Array = np.vecdot(weights, np.matvec(matrices, weights))
    return power


def _regular(noise: Array, signal: Array) -> Array:
    regular: Array = noise + ROUNDING * signal[:, None, None] * np.eye(noise.shape[-1])
    return regular


def _clear_skies(powers: ChannelPowers, clear: Simulator, start: int) -> tuple[Array, ...]:
    """The power of the bare CMB, of the rest, and of both; and what the skies were drawn at."""
    maps, values = calibration_skies(clear, start)
    bare = powers.quadratic.coefficients(calibration_skies(powers.bare, start)[0])[:, :, None]
    rows = powers.coefficients(maps)
    total = powers.products(rows)
    rows[:, :, -1:] -= bare
    return powers.products(bare)[..., 0, 0], powers.products(rows), total, values
