"""How near the estimates come to the truth. Each figure has a panel for each parameter."""

import numpy as np
from matplotlib.figure import Figure

from cmbforge.analysis.figures.style import GUIDE, colour, label, legend, panels, span_prior
from cmbforge.analysis.scoring.comparison import Evaluation
from cmbforge.analysis.scoring.scores import straight_line

SHOWN_POINTS = 2000


def truth_figure(evaluation: Evaluation) -> Figure:
    """The network's estimate against the truth, with the fit y = a x + b."""
    card, priors = evaluation.scorecard("network"), evaluation.priors
    figure, axes = panels(len(priors.names))
    for column, (panel, name) in enumerate(zip(axes, priors.names, strict=True)):
        truth, estimate = card.truth[:, column], card.estimates.mean[:, column]
        (slope, _), (intercept, _) = straight_line(truth, estimate)
        line = priors[name].quantile(np.linspace(0, 1, 100))
        panel.plot(
            truth[:SHOWN_POINTS], estimate[:SHOWN_POINTS], ".", ms=2, alpha=0.4, color=colour(0)
        )
        panel.plot(line, line, "--", color=GUIDE, lw=1, label="y = x")
        if np.isfinite(slope):
            fit = f"y = {slope:.3f} x {'−' if intercept < 0 else '+'} {abs(intercept):.2g}"
            panel.plot(line, slope * line + intercept, color=colour(1), lw=1, label=fit)
        panel.set(xlabel=f"true {label(name)}", ylabel=f"estimated {label(name)}")
        span_prior(panel, priors[name], both=True)
        legend(panel)
    return figure


def bias_figure(evaluation: Evaluation) -> Figure:
    """The bias and the scatter in bins of the true value."""
    names = evaluation.priors.names
    figure, axes = panels(2 * len(names), columns=2)
    for column, name in enumerate(names):
        pair = dict(zip(("bias", "scatter"), axes[2 * column : 2 * column + 2], strict=True))
        for number, estimator in enumerate(evaluation.estimates):
            bins = evaluation.scorecard(estimator).against_truth(column)
            for key, panel in pair.items():
                panel.errorbar(
                    bins["truth"],
                    bins[key],
                    bins[f"{key}_error"],
                    fmt=".-",
                    lw=1,
                    color=colour(number),
                    label=estimator,
                )
                panel.set(xlabel=f"true {label(name)}", ylabel=f"{key} in {label(name)}")
        for panel in pair.values():
            span_prior(panel, evaluation.priors[name])
        pair["bias"].axhline(0, color=GUIDE, lw=0.8)
        if evaluation.bound is not None and np.isfinite(sigma := evaluation.bound.sigma[name]):
            centre = evaluation.priors.centre[column]
            pair["scatter"].plot(centre, sigma, "k*", zorder=5, label="Fisher σ")
        pair["scatter"].set_ylim(0, 1.1 * pair["scatter"].get_ylim()[1])
    legend(axes[1])
    return figure


def error_figure(evaluation: Evaluation) -> Figure:
    """The distribution of each estimator's errors (Krachmalnicoff & Tomasi 2019, Fig. 11)."""
    names = evaluation.priors.names
    errors = {
        estimator: evaluation.scorecard(estimator).errors for estimator in evaluation.estimates
    }
    figure, axes = panels(len(names))
    for column, (panel, name) in enumerate(zip(axes, names, strict=True)):
        limit = max(np.quantile(np.abs(e[:, column]), 0.998) for e in errors.values()) or 1.0
        for number, (estimator, error) in enumerate(errors.items()):
            bins = int(np.clip(np.sqrt(len(error)), 5, 50))
            counts, edges = np.histogram(error[:, column], bins, (-limit, limit))
            density = counts / len(error) / np.diff(edges)
            panel.stairs(density, edges, color=colour(number), lw=1.3, label=estimator)
        panel.axvline(0, color=GUIDE, lw=0.8)
        panel.set(xlabel=f"estimated − true {label(name)}", ylabel="probability density")
    legend(axes[0])
    return figure
