"""The tables and figures of a classifier."""

from collections.abc import Iterator
from dataclasses import dataclass

from cmbforge.analysis.figures.classes import confusion_figure, position_figure
from cmbforge.analysis.scoring.classification import Classification
from cmbforge.platform.reports.score_tables import Metrics, Table, class_table
from cmbforge.platform.reports.views import Panel


@dataclass(frozen=True)
class ClassView:
    """The `OutcomeView` of a sky that has classes."""

    evaluation: Classification

    def brief_table(self, metrics: Metrics) -> Table:
        """The error at each position."""
        return class_table(metrics)

    def full_tables(self, metrics: Metrics) -> list[Table]:
        """The brief one says it all."""
        return [class_table(metrics)]

    def panels(self) -> Iterator[Panel]:
        """The errors by class and by position."""
        yield Panel(
            "Confusion matrix",
            "The test maps, by true and chosen class.",
            confusion_figure(self.evaluation),
        )
        yield Panel(
            "Position on the sphere",
            "The same test images at random places, on the equator and at the north pole.",
            position_figure(self.evaluation),
        )
