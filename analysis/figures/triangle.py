"""The triangle plot of one posterior, for a notebook."""

from collections.abc import Sequence

import corner
import numpy as np
from matplotlib import pyplot
from matplotlib.figure import Figure

from cmbforge.analysis.figures.labels import latex_label
from cmbforge.analysis.figures.style import GUIDE, colour
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors

SHOWN = 0.9995  # of the draws, from either end


def triangle_figure(draws: Array, priors: Priors, marks: Sequence[float | None]) -> Figure:
    """From `(draw, parameter)`, with a line at each of `marks` that is not None."""
    ends = np.quantile(draws, [1 - SHOWN, SHOWN], axis=0).T
    has_no_width = ends[:, :1] == ends[:, 1:]  # as for a forced map far beyond a prior's edge
    ends = np.where(has_no_width, [*priors.bounds.values()], ends)
    ranges = [
        (low, high) if mark is None else (min(low, mark), max(high, mark))
        for (low, high), mark in zip(ends, marks, strict=True)
    ]
    figure: Figure = corner.corner(
        draws,
        bins=40,
        range=ranges,
        axes_scale=["log" if prior.logarithmic else "linear" for prior in priors.values()],
        labels=[f"${latex_label(name)}$" for name in priors],
        truths=marks if len(marks) > 1 else None,  # corner cannot mark a lone panel
        truth_color=GUIDE,
        color=colour(0),
        smooth=0.8,
        levels=(0.68, 0.95),
        fill_contours=True,
        plot_datapoints=False,
        plot_density=False,
        max_n_ticks=4,
        quiet=True,
    )
    if len(marks) == 1 and marks[0] is not None:
        figure.axes[0].axvline(marks[0], color=GUIDE)
    figure.set_size_inches(*np.maximum(figure.get_size_inches(), 4))
    pyplot.close(figure)  # or a notebook would show it twice
    return figure
