"""Corner plots: of one map's posteriors, and of the line fitted to estimate against truth."""

from collections.abc import Mapping, Sequence

import corner
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.stats import gaussian_kde

from cmbforge.analysis.figures.style import GUIDE, colour, label, tidy
from cmbforge.analysis.scoring.comparison import Evaluation
from cmbforge.analysis.scoring.scores import line_fit
from cmbforge.simulations.conventions import Array


def corner_figure(evaluation: Evaluation) -> Figure | None:
    """The 68% and 95% regions of the first test map, for several parameters."""
    names = evaluation.priors.names
    posteriors = {
        number: (name, estimates.samples[0])
        for number, (name, estimates) in enumerate(evaluation.estimates.items())
        if estimates.samples is not None and np.all(np.ptp(estimates.samples[0], axis=0) > 0)
    }
    if len(names) < 2 or not posteriors:
        return None
    # Densities are smoothed evenly along an axis, so it has the logarithm itself.
    logarithmic = [prior.logarithmic for prior in evaluation.priors.values()]
    labels = [
        r"$\log_{10}$ " * is_log + label(name)
        for name, is_log in zip(names, logarithmic, strict=True)
    ]

    def shown(points: Array) -> Array:
        logarithms: Array = np.log10(points, out=points.copy(), where=logarithmic)
        return logarithms

    posteriors = {number: (name, shown(draws)) for number, (name, draws) in posteriors.items()}
    return _corner(posteriors, labels, shown(evaluation.truth[0]), "truth")


def line_figure(evaluation: Evaluation) -> Figure | None:
    """The slope a and intercept b of y = a x + b, for one parameter (Nagarajappa & Ma 2024)."""
    card = evaluation.scorecard("network")
    values, covariance = line_fit(card.truth[:, 0], card.estimates.mean[:, 0])
    if len(evaluation.priors.names) > 1 or not np.all(np.diag(covariance) > 0):
        return None
    draws = np.random.default_rng(0).multivariate_normal(values, covariance, 4000)
    return _corner({0: ("network", draws)}, ["slope a", "intercept b"], values, "best fit")


def _corner(
    posteriors: Mapping[int, tuple[str, Array]], labels: Sequence[str], truth: Array, mark: str
) -> Figure:
    everything = np.vstack([truth, *(draws for _, draws in posteriors.values())])
    ranges = np.column_stack([everything.min(axis=0), everything.max(axis=0)])
    side = 1 + 1.9 * len(labels)
    figure = Figure(figsize=(side, side))
    grid = figure.subplots(len(labels), len(labels))
    figure.subplots_adjust(0.9 / side, 0.6 / side, 0.97, 0.98, 0.1, 0.1)
    for (row, column), axes in np.ndenumerate(grid):
        if column > row:
            axes.remove()
            continue
        for number, (_, draws) in posteriors.items():
            if row == column:
                draw_density(axes, draws[:, row], number)
            else:
                _draw_regions(axes, draws[:, [column, row]], ranges[[column, row]], number)
        axes.axvline(truth[column], color=GUIDE, lw=0.8, ls="--")
        axes.set(xlim=ranges[column], xlabel=labels[column])
        tidy(axes).locator_params(nbins=3)
        if row == column:
            axes.set(yticks=[], ylim=(0, None))
        else:
            axes.axhline(truth[row], color=GUIDE, lw=0.8, ls="--")
            axes.set(ylim=ranges[row], ylabel=labels[row])
        axes.label_outer()
    lines = [
        Line2D([], [], c=colour(number), label=name) for number, (name, _) in posteriors.items()
    ]
    figure.legend(handles=[*lines, Line2D([], [], c=GUIDE, ls="--", label=mark)], frameon=False)
    return figure


def draw_density(axes: Axes, draws: Array, number: int, name: str | None = None) -> None:
    """Smoothed, and reflected at the outermost draws so as to stay right at a prior's edge."""
    low, high = draws.min(), draws.max()
    if low == high:
        axes.axvline(low, color=colour(number), label=name)
        return
    places, density = np.linspace(low, high, 100), gaussian_kde(draws)
    heights = density(places) + density(2 * low - places) + density(2 * high - places)
    axes.plot(places, heights, color=colour(number), label=name)


def _draw_regions(axes: Axes, draws: Array, ranges: Array, number: int) -> None:
    corner.hist2d(
        *draws.T,
        ax=axes,
        range=ranges,
        bins=int(np.clip(np.sqrt(len(draws)), 10, 40)),
        smooth=1.3,
        levels=(0.68, 0.95),
        color=colour(number),
        plot_datapoints=False,
        plot_density=False,
        no_fill_contours=True,
        quiet=True,
    )
