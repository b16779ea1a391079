"""The record of a training run."""

from dataclasses import dataclass, field


@dataclass
class History:
    """What each epoch reached, and how the training ended."""

    epochs: list[dict[str, float]] = field(default_factory=list)
    """Each has epoch, train_loss, val_loss, val_error, learning_rate and the seconds so far.

    `val_error` is comparable between losses: the mean absolute error in percent of the prior's
    range (of the logarithm, for a logarithmic prior), or the percentage of wrong classes.
    """
    milestones: list[float] = field(default_factory=list)
    """`val_error` at each fraction of the training that was asked for, so far."""
    steps: int = 0
    seconds: float = 0.0
    waiting_seconds: float = 0.0
    """The part of `seconds` in which the network stood idle for want of data."""
    loss_sum: float = 0.0
    """Over the steps of the epoch under way."""
    diverged: bool = False
    """Whether training ended early because the loss ceased to be a number."""
    out_of_time: bool = False
    """Whether it was ended by the recipe's minutes, so that the last epoch may be a part."""

    @property
    def best_epoch(self) -> int:
        """The one with the least validation loss, counted from 1."""
        return int(min(self.epochs, key=lambda epoch: epoch["val_loss"])["epoch"])
