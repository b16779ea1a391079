"""How each kind of outcome is shown: what a report, a notebook and the terminal ask of it."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from matplotlib.figure import Figure

from cmbforge.analysis.scoring.classification import Classification
from cmbforge.analysis.scoring.comparison import Evaluation
from cmbforge.platform.reports.score_tables import Metrics, Table


class Panel(NamedTuple):
    """A figure of the report. Where that is None, there is nothing to draw."""

    title: str
    caption: str
    figure: Figure | None


class OutcomeView(Protocol):
    """The tables and figures of one kind of outcome."""

    @property
    def evaluation(self) -> Evaluation | Classification:
        """The outcome itself."""

    def brief_table(self, metrics: Metrics) -> Table:
        """The main scores, from the contents of metrics.json."""

    def full_tables(self, metrics: Metrics) -> list[Table]:
        """Every score with its standard error."""

    def panels(self) -> Iterator[Panel]:
        """The figures, each drawn when it is asked for."""
