"""The course of training."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from cmbforge.analysis.figures.style import colour, legend, panels


def loss_figure(history: Sequence[Mapping[str, float]]) -> Figure | None:
    """The losses and the learning rate, from a row an epoch. None if there is no row."""
    if not history:
        return None
    figure, (losses, rates) = panels(2)
    epochs = [row["epoch"] for row in history]
    for number, (key, name) in enumerate([("train_loss", "training"), ("val_loss", "validation")]):
        losses.plot(epochs, [row[key] for row in history], ".-", color=colour(number), label=name)
    if all(row["train_loss"] > 0 and row["val_loss"] > 0 for row in history):
        losses.set_yscale("log")
    rates.plot(epochs, [row["learning_rate"] for row in history], ".-", color=colour(0))
    for axes, name in [(losses, "loss"), (rates, "learning rate")]:
        axes.set(xlabel="epoch", ylabel=name)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    legend(losses)
    return figure
