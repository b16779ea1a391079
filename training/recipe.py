"""How a network is trained: the optimiser's settings and the learning-rate schedule."""

from dataclasses import dataclass
from typing import Literal

from torch.optim import Optimizer, lr_scheduler

PLATEAU_EPOCHS = 5


@dataclass(frozen=True)
class Recipe:
    epochs: int = 10
    batch_size: int = 128
    """Over all workers together."""
    learning_rate: float = 3e-3
    weight_decay: float = 0.0
    schedule: Literal["one_cycle", "plateau", "constant"] = "one_cycle"
    """`plateau` divides the rate by 10 after 5 epochs with no better validation loss."""
    patience: int | None = None
    """Stop after this many epochs with no better validation loss."""
    checkpoint_seconds: float = 30.0
    seed: int = 0


def build_schedule(recipe: Recipe, optimiser: Optimizer, steps: int) -> lr_scheduler.LRScheduler:
    if recipe.schedule == "plateau":
        return lr_scheduler.ReduceLROnPlateau(optimiser, patience=PLATEAU_EPOCHS - 1, threshold=0)
    if recipe.schedule == "constant":
        return lr_scheduler.ConstantLR(optimiser, factor=1)
    return lr_scheduler.OneCycleLR(
        optimiser,
        recipe.learning_rate,
        total_steps=max(steps, 20),  # the rising phase needs more than one step
        pct_start=0.15,
        cycle_momentum=False,
    )
