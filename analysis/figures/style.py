"""The labels, colours and layout that all figures share."""

from math import ceil

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from cmbforge.analysis.figures.labels import latex_label
from cmbforge.simulations.priors import Prior

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")  # Okabe and Ito's
NARROW_RANGE = 30  # high over low, under which there are too few powers of ten for ticks
GUIDE = "0.35"
BAND = "0.87"
PANEL_INCHES = (3.7, 2.9)
MARGIN_INCHES = {"left": 0.85, "right": 0.15, "bottom": 0.55, "top": 0.35}


def label(parameter: str) -> str:
    """A parameter's name as matplotlib sets it."""
    return f"${latex_label(parameter)}$"


def colour(number: int) -> str:
    """The colour of the curve of that number."""
    return COLOURS[number % len(COLOURS)]


def panels(count: int, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """Equal panels with fixed margins, which draw in half the time of an automatic layout."""
    columns = min(count, columns)
    rows = ceil(count / columns)
    (width, height), margin = PANEL_INCHES, MARGIN_INCHES
    figure = Figure(figsize=(columns * width, rows * height))
    axes = []
    for number in range(count):
        row, column = divmod(number, columns)
        box = (
            (column + margin["left"] / width) / columns,
            (rows - 1 - row + margin["bottom"] / height) / rows,
            (1 - (margin["left"] + margin["right"]) / width) / columns,
            (1 - (margin["bottom"] + margin["top"]) / height) / rows,
        )
        axes.append(tidy(figure.add_axes(box)))
    return figure, axes


def span_prior(axes: Axes, prior: Prior, *, both: bool = False) -> None:
    """Make the x axis, or both, logarithmic and as wide as the prior, if that is logarithmic."""
    if not prior.logarithmic:
        return
    axes.set(xscale="log", xlim=prior.bounds)
    if both:
        axes.set(yscale="log", ylim=prior.bounds)
    low, high = prior.bounds
    for axis in [axes.xaxis, axes.yaxis][: 1 + both] if high < NARROW_RANGE * low else ():
        axis.set_major_locator(MaxNLocator(4))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())


def tidy(axes: Axes) -> Axes:
    """Two spines, and few and small ticks."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(labelsize=8)
    axes.locator_params(nbins=5)
    return axes


def legend(axes: Axes) -> None:
    """A small one, with no frame."""
    axes.legend(frameon=False, fontsize=8)
