"""How a network is trained: the optimiser's settings and the learning-rate schedule."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

PLATEAU_EPOCHS = 5
RISING_SHARE = 0.15
FIRST_RATE, LAST_RATE = 1 / 25, 1 / 250_000  # of the peak


@dataclass(frozen=True)
class Recipe:
    """The settings of `loop.fit`. The optimiser is AdamW."""

    epochs: int = 10
    batch_size: int = 128
    """Over all workers together."""
    learning_rate: float = 3e-3
    weight_decay: float = 0.0
    schedule: Literal["one_cycle", "plateau", "constant"] = "one_cycle"
    """`plateau` divides the rate by 10 after 5 epochs with no better validation loss."""
    patience: int | None = None
    """Stop after this many epochs with no better validation loss."""
    minutes: float | None = None
    """Stop after this long. `one_cycle` then runs its course in that time."""
    half_precision: bool = False
    """Take the training steps in bfloat16. Validation and estimates are always in float32."""
    checkpoint_seconds: float = 30.0
    seed: int = 0

    def rate(self, progress: float, val_losses: Sequence[float]) -> float:
        """The learning rate at a fraction of the training, after epochs with these losses."""
        if self.schedule == "one_cycle":
            return self.learning_rate * _one_cycle(progress)
        if self.schedule == "plateau":
            return self.learning_rate * 0.1 ** _plateaus(val_losses)
        return self.learning_rate


def _one_cycle(progress: float) -> float:
    """Half a cosine up to 1, and another down (Smith & Topin 2019)."""
    end, span = (
        (FIRST_RATE, RISING_SHARE) if progress < RISING_SHARE else (LAST_RATE, 1 - RISING_SHARE)
    )
    return end + (1 - end) * (1 + math.cos(math.pi * (progress - RISING_SHARE) / span)) / 2


def _plateaus(losses: Sequence[float]) -> int:
    best, waited, count = math.inf, 0, 0
    for loss in losses:
        best, waited = (loss, 0) if loss < best else (best, waited + 1)
        if waited == PLATEAU_EPOCHS:
            waited, count = 0, count + 1
    return count
