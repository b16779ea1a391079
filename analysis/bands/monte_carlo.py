"""The dear part of band powers: their windows, and their values on simulated skies."""

from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from cmbforge.analysis.bands.quadratic import MAPS_AT_ONCE, Quadratic
from cmbforge.simulations.conventions import CALIBRATION_SEED, Array
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.threads import Spread


@dataclass(frozen=True)
class Effort:
    """How much work to do. It falls with the square root of the cost of filtering one map."""

    skies: int
    """That are simulated, a multiple of `MAPS_AT_ONCE`."""
    probes: Array
    """Of each band's window, `(band,)`."""
    maps: int
    """That a report can afford to measure."""

    @classmethod
    def of(cls, quadratic: Quadratic) -> Self:
        """About a core-minute in all where a map takes 25 ms, and seven where it takes 1 s."""
        share = 150 / np.sqrt(quadratic.seconds)
        skies = int(np.clip(share, 128, 1024)) // MAPS_AT_ONCE * MAPS_AT_ONCE
        # The spectra may change shape from one low multipole to the next, as with reionisation.
        fewest = np.where(np.diff(quadratic.edges) == 1, 4, 1)
        probes = np.clip(int(share / 2 / quadratic.modes.size), fewest, 32)
        return cls(skies, probes, int(np.clip(share, 100, 2000)) // 100 * 100)


def mean_windows(quadratic: Quadratic, probes: Array, spread: Spread) -> Array:
    """`Quadratic.windows` of every band, averaged over that many probes, in float32."""
    bands, fields = quadratic.modes.shape
    order = np.arange(bands).repeat(probes * quadratic.modes.any(axis=1))
    size = -(-MAPS_AT_ONCE // fields)
    batches = np.split(order, range(size, len(order), size))
    seconds = len(order) * fields * quadratic.seconds
    results = spread(partial(_probe, quadratic), enumerate(batches), core_seconds=seconds)
    total = np.zeros((bands, fields, fields, quadratic.instrument.lmax + 1, fields, fields))
    for batch, windows in zip(batches, results, strict=True):
        np.add.at(total, batch, windows)
    return (total / probes.reshape(-1, 1, 1, 1, 1, 1)).astype(np.float32)


def simulated_powers(
    quadratic: Quadratic, simulator: Simulator, count: int, spread: Spread
) -> tuple[Array, Array]:
    """Skies from the prior: their `(sky, band, field, field)`, and what they were drawn at.

    That is `(sky, value)`: the parameters, and then `Simulator.nuisances`.
    """
    starts, seconds = range(0, count, MAPS_AT_ONCE), count * quadratic.seconds
    results = spread(partial(_simulate, quadratic, simulator), starts, core_seconds=seconds)
    powers, values = (np.concatenate(parts) for parts in zip(*results, strict=True))
    return powers, values


def _probe(quadratic: Quadratic, batch: tuple[int, Array]) -> Array:
    number, bands = batch
    return quadratic.windows(bands, rng=np.random.default_rng([CALIBRATION_SEED, number]))


def _simulate(quadratic: Quadratic, simulator: Simulator, start: int) -> tuple[Array, Array]:
    skies = simulator.simulate(CALIBRATION_SEED, "train", range(start, start + MAPS_AT_ONCE))
    nuisances = [] if skies.nuisances is None else [skies.nuisances]
    return quadratic(skies.maps), np.hstack([skies.parameters, *nuisances])
