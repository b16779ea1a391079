"""The dear part of band powers: their windows, and their values on simulated skies."""

from collections.abc import MutableMapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Protocol, Self

import numpy as np

from cmbforge.analysis.bands.quadratic import MAPS_AT_ONCE, Quadratic
from cmbforge.simulations.conventions import CALIBRATION_SEED, Array
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.threads import Spread


class Measure(Protocol):
    """What turns maps into band powers, as `Quadratic` does."""

    @property
    def seconds(self) -> float:
        """Roughly what one map costs one core."""

    def __call__(self, maps: Array) -> Array:
        """From `(sample, channel × field, cell)` to `(sample, ...)`."""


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


def rehearse_once(
    quadratic: Quadratic, spread: Spread, memo: MutableMapping[str, Array], name: str
) -> None:
    """Give the filter the schedule that `memo` keeps under `name`, finding it first if need be."""
    if name not in memo:
        own = quadratic.filter
        (memo[name],) = spread(attrgetter("schedule"), [own], core_seconds=4 * own.seconds)
    quadratic.follow(memo[name])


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
    measure: Measure, simulator: Simulator, count: int, spread: Spread
) -> tuple[Array, Array]:
    """Skies from the prior: what `measure` makes of them, and what they were drawn at.

    That is `(sky, value)`: the parameters, and then `Simulator.nuisances`.
    """
    starts, seconds = range(0, count, MAPS_AT_ONCE), count * measure.seconds
    results = spread(partial(_simulate, measure, simulator), starts, core_seconds=seconds)
    powers, values = (np.concatenate(parts) for parts in zip(*results, strict=True))
    return powers, values


def calibration_skies(simulator: Simulator, start: int) -> tuple[Array, Array]:
    """`MAPS_AT_ONCE` maps that no experiment has, from that number on, and their values."""
    skies = simulator.simulate(CALIBRATION_SEED, "train", range(start, start + MAPS_AT_ONCE))
    nuisances = [] if skies.nuisances is None else [skies.nuisances]
    return skies.maps, np.hstack([skies.parameters, *nuisances])


def _probe(quadratic: Quadratic, batch: tuple[int, Array]) -> Array:
    number, bands = batch
    return quadratic.windows(bands, rng=np.random.default_rng([CALIBRATION_SEED, number]))


def _simulate(measure: Measure, simulator: Simulator, start: int) -> tuple[Array, Array]:
    maps, values = calibration_skies(simulator, start)
    return measure(maps), values
