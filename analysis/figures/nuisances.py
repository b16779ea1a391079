"""Bias and coverage against the nuisances."""

from matplotlib.figure import Figure

from cmbforge.analysis.figures.style import GUIDE, colour, label, legend, panels, span_prior
from cmbforge.analysis.scoring.comparison import Evaluation
from cmbforge.analysis.scoring.nuisance_trends import strongest

MOST_PAIRS = 3


def nuisance_figure(evaluation: Evaluation) -> Figure | None:
    """A column for each of the few pairs of parameter and nuisance with the clearest trends."""
    found = evaluation.against_nuisance
    pairs = strongest(found.get("network", {}))[:MOST_PAIRS]
    if not pairs:
        return None
    keys = ["bias"] if evaluation.estimates["network"].sigma is None else ["bias", "coverage_68"]
    figure, axes = panels(len(pairs) * len(keys), columns=len(pairs) if pairs[1:] else len(keys))
    cells = [(key, pair) for key in keys for pair in pairs]
    for panel, (key, (_, parameter, nuisance)) in zip(axes, cells, strict=True):
        for number, estimator in enumerate(evaluation.estimates):
            bins = found[estimator][parameter][nuisance]
            points = bins["nuisance"], bins[key], bins[f"{key}_error"]
            panel.errorbar(*points, fmt=".-", lw=1, color=colour(number), label=estimator)
        ideal, what = (0, "bias in") if key == "bias" else (0.68, "68% coverage of")
        panel.axhline(ideal, color=GUIDE, lw=0.8)
        panel.set(xlabel=label(nuisance), ylabel=f"{what} {label(parameter)}")
        if prior := evaluation.nuisance_priors.get(nuisance):
            span_prior(panel, prior)
    legend(axes[0])
    return figure
