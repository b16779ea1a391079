"""What any estimator says about a batch of maps, in a form small enough to keep for all of them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cmbforge.simulations.conventions import Array

RANK_LEVELS = np.arange(1, 20) / 20
LEVELS = np.sort(np.r_[RANK_LEVELS, 0.025, 0.16, 0.84, 0.975])
SAMPLED_MAPS = 16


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
    """Draws for the first `SAMPLED_MAPS` maps only, `(sample, draw, parameter)`."""

    @classmethod
    def of(cls, answers: Array) -> "Estimates":
        """From posterior draws, `(sample, draw, parameter)`, or points, `(sample, parameter)`."""
        answers = np.asarray(answers, np.float64)
        if answers.ndim == 2:
            return cls(answers)
        ordered = np.sort(answers.swapaxes(1, 2))
        # Hazen's rule suits quasi-random draws, each of which stands for an equal share.
        quantiles = np.moveaxis(np.quantile(ordered, LEVELS, axis=-1, method="hazen"), 0, -1)
        return cls(ordered.mean(-1), ordered.std(-1), quantiles, answers[:SAMPLED_MAPS].copy())

    @classmethod
    def join(cls, parts: Sequence["Estimates"]) -> "Estimates":
        def joined(name: str, rows: int | None = None) -> Array | None:
            arrays = [getattr(part, name) for part in parts[:rows]]
            return None if arrays[0] is None else np.concatenate(arrays)[:rows]

        mean = np.concatenate([part.mean for part in parts])
        return cls(mean, joined("sigma"), joined("quantiles"), joined("samples", SAMPLED_MAPS))

    def __len__(self) -> int:
        return len(self.mean)

    def __getitem__(self, rows: Array | slice) -> "Estimates":
        """The summaries of some of the maps, without draws."""
        if self.sigma is None or self.quantiles is None:
            return Estimates(self.mean[rows])
        return Estimates(self.mean[rows], self.sigma[rows], self.quantiles[rows])

    @property
    def answered(self) -> Array:
        """The numbers of the maps that have an estimate."""
        return np.flatnonzero(np.isfinite(self.mean).all(axis=1))

    def interval(self, probability: float) -> Array | None:
        """Central intervals `(sample, parameter, 2)` that hold 0.68, 0.95 or any tenth."""
        if self.quantiles is None:
            return None
        return self.quantiles[..., _columns([(1 - probability) / 2, (1 + probability) / 2])]

    def covers(self, truth: Array, probability: float) -> Array | None:
        """Whether each central interval holds the true value, `(sample, parameter)`."""
        interval = self.interval(probability)
        if interval is None:
            return None
        inside: Array = (interval[..., 0] <= truth) & (truth <= interval[..., 1])
        return inside

    def ranks(self, truth: Array) -> Array | None:
        """Which twentieth of each posterior holds the true value, from 0 to 19."""
        if self.quantiles is None:
            return None
        ranks: Array = (self.quantiles[..., _columns(RANK_LEVELS)] < truth[..., None]).sum(axis=-1)
        return ranks


def _columns(levels: Array | list[float]) -> list[int]:
    known = LEVELS.round(6).tolist()
    return [known.index(level) for level in np.round(levels, 6)]
