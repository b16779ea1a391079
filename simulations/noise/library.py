"""A finite set of noise maps, such as a collaboration's end-to-end simulations."""

from collections.abc import Mapping

import numpy as np

from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.errors import InputError

HELD_OUT_SHARE = 0.15  # of the maps, for validation and again for the test


def divide(count: int) -> Mapping[Split, slice]:
    """Which of `count` noise maps belong to each split. None belongs to two."""
    if count < len(SPLITS):
        raise InputError(
            f"{count} noise maps cannot be divided between three splits: give at least 3."
        )
    held = max(1, round(HELD_OUT_SHARE * count))
    train = count - 2 * held
    return {
        "train": slice(0, train),
        "val": slice(train, train + held),
        "test": slice(train + held, count),
    }


class NoiseLibrary:
    """Each split goes round its own share of the maps, so that all are reused equally often."""

    isotropic = False
    pattern = None

    def __init__(self, maps: Array) -> None:
        self.shares = {split: maps[share] for split, share in divide(len(maps)).items()}

    def draw(self, split: Split, samples: Array, *, rng: np.random.Generator) -> Array:
        share = self.shares[split]
        noise: Array = share[samples % len(share)]
        return noise

    def covariance(self, mask: Array) -> None:
        return None

    def sketch(self) -> tuple[Array, float]:
        """The mean square of the training share, drawn to its sky average where maps are few."""
        share = self.shares["train"]
        power = np.mean(np.square(share), axis=0, dtype=float)
        trust = len(share) / (len(share) + 20)
        return trust * power + (1 - trust) * power.mean(axis=1, keepdims=True), 0.0
