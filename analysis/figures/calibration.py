"""Whether the posteriors mean what they say. A figure is None where there is no posterior."""

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import binom

from cmbforge.analysis.figures.style import BAND, GUIDE, colour, label, legend, panels
from cmbforge.analysis.marginals import RANK_LEVELS
from cmbforge.analysis.scoring.comparison import Evaluation

PROBABILITIES = np.r_[np.arange(1, 10) / 10, 0.95]


def coverage_figure(evaluation: Evaluation) -> Figure | None:
    """How far the coverage of central intervals departs from their stated probability."""
    if evaluation.estimates["network"].sigma is None:
        return None
    names, stated = evaluation.priors.names, 100 * PROBABILITIES
    figure, axes = panels(len(names))
    for column, (panel, name) in enumerate(zip(axes, names, strict=True)):
        for number, (estimator, estimates) in enumerate(evaluation.estimates.items()):
            if estimates.sigma is not None:
                card = evaluation.scorecard(estimator)
                covered, error = 100 * np.array([card.coverage(p, column) for p in PROBABILITIES]).T
                panel.errorbar(
                    stated,
                    covered - stated,
                    error,
                    fmt=".-",
                    lw=1,
                    c=colour(number),
                    label=estimator,
                )
        panel.axhline(0, color=GUIDE, lw=0.8)
        panel.set(xlabel="stated probability [%]", ylabel="covered − stated [points]")
        panel.set_title(label(name), fontsize=10)
    legend(axes[0])
    return figure


def joint_coverage_figure(evaluation: Evaluation) -> Figure | None:
    """The TARP curve of each estimator that has one, and its departure from the diagonal."""
    curves = evaluation.joint_coverage
    if "network" not in curves:
        return None
    figure, (whole, departure) = panels(2)
    allowed = 100 * curves["network"]["chance_deviation"]
    departure.axhspan(-allowed, allowed, color=BAND, label="network's 99% range if calibrated")
    whole.plot([0, 100], [0, 100], "--", color=GUIDE, lw=0.8)
    departure.axhline(0, color=GUIDE, lw=0.8)
    for number, estimator in enumerate(evaluation.estimates):
        if curve := curves.get(estimator):
            stated, covered = 100 * curve["probability"], 100 * curve["coverage"]
            name = f"{estimator}, {curve['size']:,} maps"
            whole.plot(stated, covered, color=colour(number), lw=1.3, label=name)
            departure.plot(stated, covered - stated, color=colour(number), lw=1.3)
    whole.set(xlabel="stated probability [%]", ylabel="covered [%]")
    departure.set(xlabel="stated probability [%]", ylabel="covered − stated [points]")
    departure.set_ylim(np.array(departure.get_ylim()) * [1, 1.4])
    legend(whole)
    legend(departure)
    return figure


def rank_figure(evaluation: Evaluation) -> Figure | None:
    """Where the truth falls in the network's posteriors: evenly, if they are calibrated."""
    ranks = evaluation.estimates["network"].ranks(evaluation.truth)
    if ranks is None:
        return None
    edges = np.r_[0, RANK_LEVELS, 1]
    bins = len(edges) - 1
    figure, axes = panels(ranks.shape[1])
    for panel, name, rank in zip(axes, evaluation.priors.names, ranks.T, strict=True):
        counts = np.bincount(rank, minlength=bins)
        low, high = binom.interval(0.99, len(rank), 1 / bins)
        panel.axhspan(low, high, color=BAND, label="99% range if calibrated")
        panel.stairs(counts, edges, color=colour(0), lw=1.3, baseline=None, label="network")
        panel.set(xlabel=f"posterior mass below the true {label(name)}", ylabel="maps")
        panel.set_ylim(0, 1.15 * max(high, counts.max(), 1))
    legend(axes[0])
    return figure
