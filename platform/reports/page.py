"""The report of a run: one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from matplotlib.figure import Figure

from cmbforge import __version__
from cmbforge.analysis.figures.learning import loss_figure
from cmbforge.analysis.figures.sky import map_figure, spectrum_figure
from cmbforge.platform.reports.rendering import render
from cmbforge.platform.reports.score_tables import Metrics, Table, remarks
from cmbforge.platform.reports.views import OutcomeView

DOTS_PER_INCH = 130
CHECKS = ("leak", "miscalibration")  # the metrics that hold a sentence when a run has failed


@dataclass(frozen=True)
class Picture:
    """A figure as the page holds it."""

    title: str
    caption: str
    png: str
    """In base 64."""
    width: int
    """In CSS pixels."""


def render_report(
    view: OutcomeView,
    *,
    title: str,
    history: Sequence[Mapping[str, float]],
    experiment_yaml: str,
    notes: Sequence[str] = (),
    tables: Sequence[Table] = (),
    metrics: Metrics | None = None,
) -> str:
    """The page, as HTML.

    `history` has a row an epoch: epoch, train_loss, val_loss, learning_rate and seconds.
    `metrics` is the contents of metrics.json, if it holds more than the evaluation's own.
    """
    metrics = metrics or view.evaluation.metrics()
    return render(
        "page.html",
        title=title,
        version=__version__,
        verdict=metrics["verdict"],
        failures=[metrics[check] for check in CHECKS if metrics.get(check)],
        tables=[*view.full_tables(metrics), *tables],
        notes=[*notes, *remarks(metrics)],
        pictures=list(_pictures(view, history)),
        experiment_yaml=experiment_yaml,
    )


def _pictures(view: OutcomeView, history: Sequence[Mapping[str, float]]) -> Iterator[Picture]:
    example = view.evaluation.example
    common = [
        ("A test map", "As the network sees it. Grey is masked.", map_figure(example)),
        (
            "Spectra",
            f"The mean over {example.averaged} test maps. On a cut sky it is the pseudo-spectrum "
            "over f_sky, which mixes multipoles, and E with B. The theory has no foregrounds.",
            spectrum_figure(example),
        ),
        ("Training", "The losses and the learning rate of each epoch.", loss_figure(history)),
    ]
    for title, caption, figure in chain(view.panels(), common):
        if figure is not None:
            yield Picture(title, caption, _encode(figure), round(100 * figure.get_figwidth()))


def _encode(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
    return base64.b64encode(buffer.getvalue()).decode("ascii")
