"""The tables and figures of estimates of continuous parameters."""

from collections.abc import Iterator
from dataclasses import dataclass

from cmbforge.analysis.figures.accuracy import bias_figure, error_figure, truth_figure
from cmbforge.analysis.figures.calibration import (
    coverage_figure,
    joint_coverage_figure,
    rank_figure,
)
from cmbforge.analysis.figures.nuisances import nuisance_figure
from cmbforge.analysis.figures.posteriors import corner_figure, line_figure
from cmbforge.analysis.scoring.comparison import Evaluation
from cmbforge.platform.reports.score_tables import (
    Metrics,
    Table,
    brief_table,
    joint_table,
    parameter_table,
)
from cmbforge.platform.reports.views import Panel

PANELS = [
    (
        "Estimate against truth",
        "The network on the test maps. The prior draws a posterior mean towards its centre, "
        "so a slope below 1 is right where the maps say little.",
        truth_figure,
    ),
    ("The fitted line", "The 68% and 95% regions of the slope and intercept above.", line_figure),
    ("Errors", "Every estimator's errors over the test maps.", error_figure),
    (
        "Bias and scatter",
        "In bins of the true value, each a tenth of the prior. Towards the prior's ends even the "
        "exact posterior mean is biased inwards, and may scatter less than the Fisher σ.",
        bias_figure,
    ),
    (
        "Bias against nuisances",
        "In bins of equal count, for the clearest trends; metrics.json has all. Even the exact "
        "posterior has a trend where the maps cannot tell a nuisance from the parameter.",
        nuisance_figure,
    ),
    (
        "Coverage",
        "How often the central intervals hold the truth. Below zero they are too narrow.",
        coverage_figure,
    ),
    (
        "Joint coverage",
        "TARP (Lemos et al. 2023): how often a ball about a random point near the posterior holds "
        "the truth. Below zero on the right, the posteriors are too narrow in some direction.",
        joint_coverage_figure,
    ),
    (
        "Ranks",
        "Flat if calibrated. A bowl means overconfidence, a hump caution, and a tilt bias.",
        rank_figure,
    ),
    ("Joint posterior", "The 68% and 95% regions for the first test map.", corner_figure),
]


@dataclass(frozen=True)
class ParameterView:
    """The `OutcomeView` of a sky that has no classes."""

    evaluation: Evaluation

    def brief_table(self, metrics: Metrics) -> Table:
        """A line for each parameter and estimator."""
        return brief_table(metrics)

    def full_tables(self, metrics: Metrics) -> list[Table]:
        """One for each parameter, and one of the joint coverage if there are posteriors."""
        tables = [parameter_table(metrics, *each) for each in self.evaluation.priors.items()]
        return [*tables, joint_table(metrics)] if metrics.get("joint_coverage") else tables

    def panels(self) -> Iterator[Panel]:
        """Accuracy first, and then calibration."""
        for title, caption, draw in PANELS:
            yield Panel(title, caption, draw(self.evaluation))
