"""The linear system behind the filter, and conjugate gradients on it.

The maps are d = Y M u + n, with u white, M a root of the covariance between rows at each ℓ, and n
white noise of inverse variance W. The mean of u given d solves (1 + MᵀYᵀWYM) u = MᵀYᵀW d. Each
unknown is scaled by its error on a whole sky of even depth, P^½, which is the preconditioner.
"""

from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.harmonics import square_root
from cmbforge.simulations.sphere.memory import reuse_freed_memory
from cmbforge.simulations.sphere.ring_sums import Tensor
from cmbforge.simulations.weighting.folded import FoldedSky
from cmbforge.simulations.weighting.folded_tables import table_bytes
from cmbforge.simulations.weighting.kept_sky import KeptSky
from cmbforge.simulations.weighting.ring_by_ring import RingByRing

LARGEST_TABLE_BYTES = 700e6  # on the CPU: a whole sky at nside 256 fits

_in_use: WeakValueDictionary[Any, KeptSky] = WeakValueDictionary()


class Step(NamedTuple):
    """One step of conjugate gradients. Its numbers are for each sample, or for all together."""

    unknowns: Tensor
    """The solution so far. The next step changes it in place."""
    length: Tensor
    turn: Tensor
    """The share of this step's direction that stays in the next."""


def has_tables(mask: Array, lmax: int) -> bool:
    """Whether the quick transform is affordable on the CPU."""
    return table_bytes(mask, lmax) <= LARGEST_TABLE_BYTES


def depth_of(weights: Array) -> Array:
    """1 / N_ℓ of each row, `(row,)`, where its weight mostly lies."""
    mean = np.square(weights, dtype=float).sum(axis=1) / weights.sum(axis=1, dtype=float)
    return np.asarray(mean * weights.shape[1] / (4 * np.pi))


class WienerSystem:
    """The arguments are `WienerFilter`'s. Arrays are of the library `xp`, on `device`."""

    def __init__(
        self, field_count: int, weights: Array, covariance: Array, xp: ModuleType, device: Any
    ) -> None:
        reuse_freed_memory()
        self.xp, self.device = xp, device
        self.sky = _kept_sky(weights.any(axis=0), len(covariance) - 1, field_count, xp, device)
        self.weights, self._arranged = self._own(weights), self.sky.arrange(weights)
        depth, power = depth_of(weights), covariance.diagonal(0, 1, 2)
        self._mixes = bool(np.count_nonzero(covariance) > np.count_nonzero(power))
        if self._mixes:
            root = square_root(covariance)
            heard, axes = np.linalg.eigh(root * depth @ root)
            self.errors = 1 / (1 + heard.clip(0))
            self._root = self._by_slot(root @ axes * np.sqrt(self.errors)[:, None])
        else:
            self.errors = 1 / (1 + power * depth)
            self._root = self._by_slot(np.sqrt(power * self.errors)[..., None])
        self._prior = self._by_slot(self.errors[..., None])

    def to_sky(self, unknowns: Tensor) -> Tensor:
        """M P^½ times the unknowns."""
        return self._root @ unknowns if self._mixes else self._root * unknowns

    def from_sky(self, packed: Tensor) -> Tensor:
        """The transpose of `to_sky`. It may overwrite its argument."""
        if self._mixes:
            return self._root.mT @ packed
        packed *= self._root
        return packed

    def source(self, maps: Tensor) -> Tensor:
        """The right-hand side for maps `(sample, row, cell)`."""
        return self.from_sky(self.sky.project(maps * self.weights))

    def typical_source(self, count: int) -> Tensor:
        """That for maps which are drawn from the model itself, always the same ones."""
        rng, weights = np.random.default_rng(0), np.asarray(self.weights)
        white = rng.standard_normal((count, len(weights), len(self.errors) ** 2), np.float32)
        scale = self._by_slot(self.errors[..., None] ** -0.5)
        signal = self.sky.couple(self.to_sky(self.sky.pack(white) * scale), self._arranged)
        noise = rng.standard_normal((count, *weights.shape), np.float32) * np.sqrt(weights)
        return self.from_sky(signal + self.sky.project(noise))

    def __matmul__(self, unknowns: Tensor) -> Tensor:
        product = self.from_sky(self.sky.couple(self.to_sky(unknowns), self._arranged))
        product += self._prior * unknowns
        return product

    def descend(self, source: Tensor, *, jointly: bool) -> Iterator[Step]:
        """Conjugate gradients on numpy arrays, without end. It overwrites `source`."""

        def dot(first: Array, second: Array) -> Array:
            each = np.einsum("sprc,sprc->sc", first, second).sum(axis=0, dtype=float)
            return np.asarray(each.sum() if jointly else each).clip(1e-300)

        unknowns, residual, direction = np.zeros_like(source), source, source.copy()
        size = dot(residual, residual)
        solved = 1e-14 * size  # beyond single precision, further steps would only amplify rounding
        while True:
            change = self @ direction
            length = np.where(size > solved, size / dot(direction, change), 0).astype(np.float32)
            unknowns += length * direction
            residual -= length * change
            earlier, size = size, dot(residual, residual)
            turn = np.where(length > 0, size / earlier, 0).astype(np.float32)
            yield Step(unknowns, length, turn)
            direction *= turn
            direction += residual

    def replay(self, source: Tensor, schedule: Array) -> Tensor:
        """Those steps with given lengths and turns, `(step, 2)`. It overwrites `source`."""
        *steps, (last, _) = schedule.tolist()
        unknowns, residual, direction = self.xp.zeros_like(source), source, source + 0
        for length, turn in steps:
            direction *= length
            unknowns += direction
            residual -= self @ direction
            direction *= turn / length
            direction += residual
        direction *= last
        unknowns += direction
        return unknowns

    def _by_slot(self, values: Array) -> Tensor:
        """From `(ℓ, row, ...)` to `(slot, 1, row, ...)`, with zero in the padding."""
        padded = np.concatenate([values, np.zeros_like(values[:1])], dtype=np.float32)
        return self._own(padded[self.sky.multipoles.clip(max=len(values)), None])

    def _own(self, values: Array) -> Tensor:
        return self.xp.asarray(values.astype(np.float32, copy=False), device=self.device)


def _kept_sky(mask: Array, lmax: int, field_count: int, xp: ModuleType, device: Any) -> KeptSky:
    """Systems on one mask share its tables, which go with the last of them."""
    key = mask.tobytes(), lmax, field_count, xp.__name__, str(device)
    if (sky := _in_use.get(key)) is None:
        if xp is np and not has_tables(mask, lmax):
            sky = _in_use[key] = RingByRing(mask, lmax, field_count)
        else:
            sky = _in_use[key] = FoldedSky(mask, lmax, field_count, xp, device)
    return sky
