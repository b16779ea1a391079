"""What any estimator says about a batch of maps, in a form small enough to keep for all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cmbforge.analysis.joint_coverage import joint_ranks
from cmbforge.simulations.conventions import Array

RANK_LEVELS = np.arange(1, 20) / 20
LEVELS = np.sort(np.r_[RANK_LEVELS, 0.025, 0.16, 0.84, 0.975])
SAMPLED_MAPS = 16
REFERENCE_STREAM = 230203026  # so that reference points share no random numbers with the truth


@dataclass(frozen=True)
class Estimates:
    """Posterior summaries, or bare points. The row of a map whose fit was withheld is NaN."""

    mean: Array
    """The estimate, `(sample, parameter)`: the posterior mean, or a method's own point."""
    sigma: Array | None = None
    """The posterior standard deviation, `(sample, parameter)`."""
    quantiles: Array | None = None
    """Of each marginal posterior, at `LEVELS`, `(sample, parameter, level)`."""
    samples: Array | None = None
    """Draws for the first maps only, `SAMPLED_MAPS` at most, `(sample, draw, parameter)`."""
    passed: Array | None = None
    """In place of the quantiles: how many of them lie below the truth, `(sample, parameter)`."""
    draws: Array | None = None
    """Draws for every map, where they are at hand, `(sample, draw, parameter)`."""
    joint: Array | None = None
    """In place of those: where the truth lies among them, by `joint_ranks`, `(sample,)`."""

    @classmethod
    def of(cls, answers: Array) -> Estimates:
        """From posterior draws, `(sample, draw, parameter)`, or points, `(sample, parameter)`."""
        answers = np.asarray(answers, np.float64)
        if answers.ndim == 2:
            return cls(answers)
        ordered = np.sort(answers.swapaxes(1, 2))
        # Hazen's rule suits quasi-random draws, each of which stands for an equal share.
        places = (LEVELS * ordered.shape[-1] - 0.5).clip(0, ordered.shape[-1] - 1)
        below, above = (ordered[..., side(places).astype(int)] for side in (np.floor, np.ceil))
        quantiles = below + (above - below) * (places % 1)
        first = answers[:SAMPLED_MAPS].copy()
        return cls(ordered.mean(-1), ordered.std(-1), quantiles, first, draws=answers)

    @classmethod
    def join(cls, parts: Sequence[Estimates]) -> Estimates:
        """The maps of all `parts`, in their order."""

        def joined(name: str, rows: int | None = None) -> Array | None:
            arrays = [getattr(part, name) for part in parts[:rows]]
            return None if arrays[0] is None else np.concatenate(arrays)[:rows]

        mean = np.concatenate([part.mean for part in parts])
        first = joined("samples", SAMPLED_MAPS)
        return cls(mean, joined("sigma"), joined("quantiles"), first, draws=joined("draws"))

    @classmethod
    def pool(cls, versions: Sequence[Estimates]) -> Estimates:
        """Of several versions of the same maps: their mean, with their scatter added to its σ."""
        if len(versions) == 1:
            return versions[0]
        means = np.array([version.mean for version in versions])
        within = np.sqrt(np.mean([np.square(np.asarray(v.sigma)) for v in versions], axis=0))
        mean, sigma = means.mean(axis=0), np.hypot(within, means.std(axis=0))
        each = np.array([version.quantiles for version in versions])
        offsets = (each.mean(axis=0) - mean[..., None]) * (sigma / within)[..., None]
        quantiles = (mean[..., None] + offsets).clip(each.min(axis=0), each.max(axis=0))
        return cls(mean, sigma, quantiles)

    def against(self, truth: Array, seed: int = 0) -> Estimates:
        """All that scoring needs, in a few numbers a map. `seed` places TARP's reference points."""
        joint = self.joint
        if self.draws is not None:
            offsets = np.random.default_rng([REFERENCE_STREAM, seed]).standard_normal(truth.shape)
            joint = joint_ranks(self.draws, truth, offsets)
        return replace(self, quantiles=None, passed=self._passed(truth), draws=None, joint=joint)

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, rows: Array | slice) -> Estimates:
        """The summaries of some of the maps, without draws."""
        return Estimates(**{name: values[rows] for name, values in self.summaries.items()})

    @property
    def summaries(self) -> dict[str, Array]:
        """The arrays that have a row for every map."""
        arrays = vars(self) | {"samples": None, "draws": None}
        return {name: values for name, values in arrays.items() if values is not None}

    @property
    def answered(self) -> Array:
        """The numbers of the maps that have an estimate."""
        return np.flatnonzero(np.isfinite(self.mean).all(axis=1))

    def interval(self, probability: float) -> Array | None:
        """Central intervals `(sample, parameter, 2)` that hold 0.68, 0.95 or any tenth."""
        if self.quantiles is None:
            return None
        return self.quantiles[..., _ends(probability)]

    def covers(self, truth: Array, probability: float) -> Array | None:
        """Whether each central interval holds the true value, `(sample, parameter)`."""
        if (passed := self._passed(truth)) is None:
            return None
        lower, upper = _ends(probability)
        inside: Array = (lower < passed) & (passed <= upper)
        return inside

    def ranks(self, truth: Array) -> Array | None:
        """Which twentieth of each posterior holds the true value, from 0 to 19."""
        passed = self._passed(truth)
        return None if passed is None else np.searchsorted(_columns(RANK_LEVELS), passed)

    def _passed(self, truth: Array) -> Array | None:
        if self.quantiles is None:
            return self.passed
        passed: Array = (self.quantiles < truth[..., None]).sum(axis=-1, dtype=np.uint8)
        return passed


class Tally:
    """Gathers estimates in arrays made once. Many small ones would fragment the memory."""

    def __init__(self, size: int) -> None:
        self.size, self.count = size, 0
        self._summaries: dict[str, Array] = {}
        self._samples: Array | None = None

    def add(self, part: Estimates) -> None:
        """Take in the next maps."""
        if not self.count:
            self._samples = part.samples
            for name, values in part.summaries.items():
                self._summaries[name] = np.empty((self.size, *values.shape[1:]), values.dtype)
        for name, values in part.summaries.items():
            self._summaries[name][self.count : self.count + len(part)] = values
        self.count += len(part)

    @property
    def estimates(self) -> Estimates:
        """Of all the maps so far."""
        return replace(Estimates(**self._summaries)[: self.count], samples=self._samples)


def _ends(probability: float) -> list[int]:
    return _columns([(1 - probability) / 2, (1 + probability) / 2])


def _columns(levels: Array | list[float]) -> list[int]:
    known = LEVELS.round(6).tolist()
    return [known.index(level) for level in np.round(levels, 6)]
