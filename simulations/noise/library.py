"""A finite set of noise maps, such as a collaboration's end-to-end simulations."""

from collections.abc import Mapping

import numpy as np

from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise import Noise, measured_variance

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


class NoiseLibrary(Noise):
    """Each split goes round its own share of the maps, so that all are reused equally often."""

    def __init__(self, maps: Array) -> None:
        self.shares = {split: maps[share] for split, share in divide(len(maps)).items()}

    def draw(self, split: Split, samples: Array, *, rng: np.random.Generator) -> Array:
        share = self.shares[split]
        noise: Array = share[samples % len(share)]
        return noise

    def sketch(self) -> tuple[Array, float]:
        return measured_variance(self.shares["train"]), 0.0
