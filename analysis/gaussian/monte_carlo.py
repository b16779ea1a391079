"""The Fisher matrix of a cut or uneven sky whose pixel covariance is too large, by Monte Carlo."""

from typing import NamedTuple

import numpy as np

from cmbforge.analysis.gaussian.aliasing import is_aliased
from cmbforge.analysis.gaussian.full_sky import signal_variance
from cmbforge.analysis.gaussian.probing import Probing
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.gaussian.spectral_information import joint_information
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.threads import Spread
from cmbforge.simulations.weighting.system import depth_of
from cmbforge.simulations.weighting.wiener import WienerFilter

LARGEST_NSIDE = 256
LEAST_NOISE = 1e-6  # of the signal's variance: single precision cannot weight quieter maps
DIPOLE_POWER = 1e3  # times the greatest: a removed monopole and dipole then have no weight
TRACE_OF_NOISE = 1e-3  # of the white noise's power
WEAK_PRIOR = 1e-2  # of its information: it stands in where the maps say nothing
STEPS = (16, 48, 144, 432)
FEWEST_PROBES, MOST_PROBES = 4, 256
LARGEST_TASK, TASK_MODES = 32, 200_000
TABLE_COST = 16  # maps: what the two solves of a task cost for any number of probes
BUDGET = 400  # core-seconds
SETTLED = 0.01
# Shares of σ to aim for, each with the core-seconds that it is worth.
DRIFTS = ((0.002, 30), (SETTLED, BUDGET))
ERRORS = ((0.005, 10), (0.02, BUDGET))


class Measured(NamedTuple):
    """A Fisher matrix, and how well it is known. Errors are shares of σ, the worst of any."""

    information: Array
    """Of the sky's unknowns at the centre of the prior, `(unknown, unknown)`."""
    error: float
    """The standard error that the probes leave."""
    drift: float
    """The change when the filter's steps were last trebled. Above `SETTLED`, they were too few."""


class MonteCarloFisher:
    """Of an instrument with no foregrounds and no uncertain factors, whose noise is its sketch.

    With a range of multipoles `read`, it is the information in quadratic sums over those alone.

    Raises:
        Withheld: If it is too dear, or the filter cannot describe the maps.
    """

    def __init__(self, sky: SkySpectra, instrument: Instrument, read: range | None) -> None:
        if instrument.nside > LARGEST_NSIDE or is_aliased(instrument):
            raise Withheld("the filter cannot reach the sky's multipoles")
        wiener, slopes = _model(sky, instrument)
        fitting = TASK_MODES // (len(wiener.weights) * len(wiener.covariance) ** 2)
        self._size = int(np.clip(fitting, FEWEST_PROBES, LARGEST_TASK))
        self._step_seconds = (self._size * (len(slopes) + 1) + TABLE_COST) * wiener.step_seconds
        if self._seconds(sum(STEPS[:2])) > BUDGET:
            raise Withheld("it is too dear")
        # The solves' own errors would swamp a near degeneracy, so each has an unknown of its own.
        self._sky, widths = sky, sky.cube.information**-0.5
        rough = joint_information(sky, instrument, read)[0] * np.outer(widths, widths)
        strengths, axes = np.linalg.eigh(rough)
        basis = widths[:, None] * axes / np.sqrt(strengths.clip(0) + WEAK_PRIOR)
        self._inverse = np.linalg.inv(basis)
        self._probing = Probing.of(wiener, np.tensordot(basis.T, slopes, 1), read)

    def measure(self, spread: Spread) -> Measured:
        """Raise the steps until σ settles, then add probes. Any `spread` gives the same."""
        found, drift = self._probe(STEPS[0], range(1), spread), np.inf
        for steps in STEPS[1:]:
            earlier, found = found, self._probe(steps, range(1), spread)
            drift = np.abs(self._log_sigma(found.mean(0)) - self._log_sigma(earlier.mean(0))).max()
            if not any(drift > aim and self._seconds(3 * steps) < worth for aim, worth in DRIFTS):
                break
        while (wanted := self._tasks_wanted(found, steps)) > (done := len(found) // self._size):
            found = np.concatenate([found, self._probe(steps, range(done, wanted), spread)])
        return Measured(self._information(found.mean(0)), self._error(found), float(drift))

    def _seconds(self, steps: int) -> float:
        """Of one task."""
        return steps * self._step_seconds

    def _probe(self, steps: int, tasks: range, spread: Spread) -> Array:
        items = [(steps, range(n * self._size, (n + 1) * self._size)) for n in tasks]
        seconds = len(tasks) * self._seconds(steps)
        return np.concatenate(list(spread(self._probing, items, core_seconds=seconds)))

    def _tasks_wanted(self, found: Array, steps: int) -> int:
        # A few probes may agree by chance.
        variance = len(found) * self._error(found) ** 2 * (1 + 8 / len(found))
        aims, worths = np.transpose(ERRORS)
        needed = np.ceil(np.minimum(variance / aims**2, MOST_PROBES) / self._size)
        return int(np.minimum(needed, worths / self._seconds(steps)).max())

    def _information(self, traces: Array) -> Array:
        """Rᵀ V⁺ R, from `(..., 2, unknown, unknown)` as `Probing` gives them."""
        variance, beyond = np.moveaxis(traces, -3, 0)
        leaked = beyond.mT @ np.linalg.pinv(variance, 1e-9, hermitian=True) @ beyond
        information = variance + beyond + beyond.mT + leaked
        return np.asarray(self._inverse.T @ information @ self._inverse)

    def _log_sigma(self, traces: Array) -> Array:
        """`(..., parameter)`."""
        count, priors = len(self._sky.estimated), self._sky.cube.information.copy()
        priors[:count] *= WEAK_PRIOR
        covariance = np.linalg.inv(self._information(traces) + np.diag(priors))
        return np.asarray(np.log(np.abs(covariance.diagonal(0, -2, -1)[..., :count])) / 2)

    def _error(self, found: Array) -> float:
        """By the jackknife."""
        others = (found.sum(axis=0) - found) / (len(found) - 1)
        return float(np.sqrt((len(found) - 1) * self._log_sigma(others).var(axis=0).max()))


def is_sketched(instrument: Instrument) -> bool:
    """Whether each noise that gives its covariance is white or isotropic, as the filter has it."""

    def is_white(noise: Noise) -> bool:
        if np.any(noise.sketch()[1]):
            return False
        covariance = noise.covariance(np.arange(instrument.mask.size) == 0)
        return covariance is None or covariance.ndim == 1

    return all(n.isotropic or is_white(n) for channel in instrument.channels for n in channel.noise)


def _model(sky: SkySpectra, instrument: Instrument) -> tuple[WienerFilter, Array]:
    """The filter for the centre of the prior, and its ∂Σ/∂θ, `(unknown, ℓ, row, row)`."""
    centre, channels = sky.priors.centre, instrument.channels
    sketches = [instrument.noise_sketch(channel) for channel in channels]
    variance, coloured = (np.concatenate(parts) for parts in zip(*sketches, strict=True))
    signal = np.concatenate([signal_variance(sky, channel) for channel in channels])
    if np.any(variance[:, instrument.mask] < LEAST_NOISE * signal[:, None]):
        raise Withheld("the maps have too little white noise")
    beams = np.stack([channel.transfer for channel in channels])
    spectra = np.concatenate([sky(centre)[None], sky.derivatives(centre)])
    seen = np.einsum("cfl,plfg,dgl->plcfdg", beams, spectra, beams)
    seen = seen.reshape(*spectra.shape[:2], len(variance), len(variance))
    if instrument.preparation.remove_dipole and "T" in instrument.fields:
        coloured[:: len(instrument.fields), :2] += DIPOLE_POWER * (seen[0].max() + coloured.max())
    weights = np.divide(1, variance, np.zeros(variance.shape), where=instrument.mask)
    if sky.is_chiral:  # probes reach only the modes that Σ has, and a turn moves E into others
        coloured[:, 2:] += TRACE_OF_NOISE / depth_of(weights)[:, None]
    covariance = seen[0] + coloured.T[..., None] * np.eye(len(variance))
    return WienerFilter(instrument.fields, weights, covariance), seen[1:]
