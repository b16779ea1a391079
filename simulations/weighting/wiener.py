"""The Wiener filter of cut, uneven maps, by a fixed number of conjugate-gradient steps."""

from collections.abc import Callable
from functools import cached_property
from itertools import islice
from types import ModuleType
from typing import Any

import numpy as np

from cmbforge.simulations.conventions import Array, Fields, cell_count, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.ring_sums import Tensor
from cmbforge.simulations.sphere.transform import synthesise
from cmbforge.simulations.weighting.folded_tables import table_bytes
from cmbforge.simulations.weighting.schedule import rehearse
from cmbforge.simulations.weighting.system import WienerSystem, has_tables

USUAL_STEPS = 14
PILOT_MAPS = 4
BATCH_MODES, LARGEST_BATCH = 10_000_000, 64
COPIES = 14  # of a batch's coefficients, with its maps and waves counted in
# For one row on one core, of a processor that multiplies matrices at 60 GFLOP/s.
SECONDS_PER_TABLE_BYTE, SECONDS_PER_MODE, COST_WITHOUT_TABLES = 6e-11, 6e-9, 2.0


def batch_size(rows: int, lmax: int) -> int:
    """How many maps a filter takes at once on the CPU. On fewer, it takes longer for each."""
    return min(max(BATCH_MODES // (rows * (lmax + 1) ** 2), 1), LARGEST_BATCH)


def working_bytes(nside: int, rows: int) -> int:
    """Roughly the most memory that a filter takes on the CPU, with a batch of maps."""
    sky, lmax = np.ones(cell_count(nside), bool), 3 * nside - 1
    tables = table_bytes(sky, lmax) if has_tables(sky, lmax) else 0
    return tables + COPIES * 4 * rows * (lmax + 1) ** 2 * batch_size(rows, lmax)


class WienerFilter:
    """The estimate Σ Yᵀ C⁻¹ d of the smooth part of maps whose covariance is C = Y Σ Yᵀ + W⁻¹.

    Conjugate gradients run once, on maps drawn from that model. Their coefficients then serve for
    all maps, so the filter is exactly linear and needs no sums over the sky. It stops short of
    convergence, which loses a few percent of the modes, at the mask's rim. That adds no bias to
    what is calibrated on filtered maps. A row is channel × field.

    Args:
        fields: Those of each channel.
        weights: W, the inverse variance of the white noise in 1/µK², `(row, cell)`. It is zero
            where the sky is cut.
        covariance: Σ, all the rest of the maps' power in µK², `(ℓ, row, row)`. It may be singular.
        steps: How many steps to take. By default, so many that twice as many would change little.
        schedule: That of an earlier filter of the same model, in place of `steps`.

    Raises:
        InputError: If the shapes disagree, or a row has no weight.
    """

    def __init__(
        self,
        fields: Fields,
        weights: Array,
        covariance: Array,
        steps: int | None = None,
        *,
        schedule: Array | None = None,
    ) -> None:
        rows = len(weights)
        if rows % len(fields) or covariance.shape[1:] != (rows, rows) or len(covariance) < 3:
            raise InputError(
                f"Weights of shape {weights.shape} do not go with a covariance of shape "
                f"{covariance.shape}: give (row, cell) and (ℓ, row, row), to ℓ = 2 or beyond."
            )
        if not (np.isfinite(weights).all() and weights.min() >= 0 and weights.any(axis=1).all()):
            raise InputError("The weights are unusable: give each row finite, positive ones.")
        self.fields, self.weights, self.covariance = fields, weights.astype(np.float32), covariance
        self.lmax = len(covariance) - 1
        self._steps, self._schedule = steps, schedule
        self._systems: dict[str, WienerSystem] = {}

    def __call__(self, maps: Tensor, xp: ModuleType = np) -> Tensor:
        """From `(sample, row, cell)` to `(sample, row, mode)`, as arrays of the library `xp`."""
        system, schedule = self._system(xp, maps.device), self.schedule
        return self._in_batches(system, maps, lambda d: system.replay(system.source(d), schedule))

    def transposed(self, coefficients: Array) -> Array:
        """The filter's exact transpose, from `(sample, row, mode)` to `(sample, row, cell)`."""
        system, schedule = self._system(), self.schedule

        def solve(batch: Array) -> Tensor:
            return system.replay(system.from_sky(system.sky.pack(batch)), schedule)

        solved = self._in_batches(system, coefficients, solve)
        by_channel = solved.reshape(-1, len(self.fields), solved.shape[-1])
        maps = synthesise(by_channel, nside_of(self.weights)).reshape(-1, *self.weights.shape)
        maps *= self.weights
        return maps

    def converged(self, maps: Array, steps: int) -> Array:
        """The same estimate by so many steps of true conjugate gradients, for each map its own."""
        system = self._system()

        def solve(batch: Array) -> Tensor:
            descent = system.descend(system.source(batch), jointly=False)
            return next(islice(descent, steps - 1, None)).unknowns

        return np.asarray(self._in_batches(system, maps, solve))

    @property
    def schedule(self) -> Array:
        """The length and the turn of each step, `(step, 2)`."""
        if self._schedule is None:
            maps = min(PILOT_MAPS, -(-batch_size(len(self.weights), self.lmax) // 4))
            self._schedule = rehearse(self._system(), maps, self._steps)
        return self._schedule

    @property
    def steps(self) -> int:
        """How many it takes. Each costs a synthesis and its transpose."""
        return len(self.schedule)

    @cached_property
    def step_seconds(self) -> float:
        """Roughly what one step on one map costs one core. It builds no tables."""
        mask = self.weights.any(axis=0)
        seconds = SECONDS_PER_TABLE_BYTE * table_bytes(mask, self.lmax)
        seconds += SECONDS_PER_MODE * (self.lmax + 1) ** 2
        slowness = 1 if has_tables(mask, self.lmax) else COST_WITHOUT_TABLES
        return len(self.weights) * seconds * slowness

    @property
    def seconds(self) -> float:
        """The same for the whole filter, with the steps that were asked for or the usual number."""
        return (self._steps or USUAL_STEPS) * self.step_seconds

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_systems": {}}

    def _system(self, xp: ModuleType = np, device: Any = "cpu") -> WienerSystem:
        key = f"{xp.__name__} {device}"
        if key not in self._systems:
            model = len(self.fields), self.weights, self.covariance
            self._systems[key] = WienerSystem(*model, xp, device)
        return self._systems[key]

    def _in_batches(
        self, system: WienerSystem, values: Tensor, solve: Callable[[Tensor], Tensor]
    ) -> Tensor:
        xp, shape = system.xp, (len(values), len(self.weights), (self.lmax + 1) ** 2)
        values = xp.asarray(values, dtype=xp.float32)
        result = xp.empty(shape, dtype=xp.float32, device=system.device)
        size = batch_size(len(self.weights), self.lmax) if xp is np else LARGEST_BATCH
        for start in range(0, len(values), size):
            batch = slice(start, start + size)
            result[batch] = system.sky.unpack(system.to_sky(solve(values[batch])))
        return result
