"""The report of a run: one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from matplotlib.figure import Figure

from cmbforge import __version__
from cmbforge.analysis.figures.accuracy import bias_figure, error_figure, truth_figure
from cmbforge.analysis.figures.calibration import coverage_figure, rank_figure
from cmbforge.analysis.figures.classes import confusion_figure, position_figure
from cmbforge.analysis.figures.learning import loss_figure
from cmbforge.analysis.figures.posteriors import corner_figure, line_figure
from cmbforge.analysis.figures.sky import map_figure, spectrum_figure
from cmbforge.analysis.scoring.classification import Classification
from cmbforge.analysis.side_by_side import Evaluation
from cmbforge.platform.reports.score_tables import Metrics, Table, full_tables

DOTS_PER_INCH = 130
CHECKS = ("leak", "miscalibration")  # the metrics that hold a sentence when a run has failed

Panel = tuple[str, str, Figure | None]
"""A title, a caption, and a figure if there is one to draw."""


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    png: str
    """In base 64."""
    width: int
    """In CSS pixels."""


def render_report(
    evaluation: Evaluation | Classification,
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
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    metrics = metrics or evaluation.metrics()
    return environment.from_string(template).render(
        title=title,
        version=__version__,
        verdict=metrics["verdict"],
        failures=[metrics[check] for check in CHECKS if metrics.get(check)],
        tables=[*full_tables(metrics, evaluation.priors.bounds), *tables],
        notes=[*notes, *metrics["notes"]],
        pictures=list(_pictures(evaluation, history)),
        experiment_yaml=experiment_yaml,
    )


def _pictures(
    evaluation: Evaluation | Classification, history: Sequence[Mapping[str, float]]
) -> Iterator[Picture]:
    example = evaluation.example
    sections = [
        *(_estimates(evaluation) if isinstance(evaluation, Evaluation) else _classes(evaluation)),
        ("A test map", "As the network sees it. Grey is masked.", map_figure(example)),
        (
            "Spectra",
            f"The mean over {example.averaged} test maps. On a cut sky it is the pseudo-spectrum "
            "over f_sky, which mixes multipoles, and E with B. The theory has no foregrounds.",
            spectrum_figure(example),
        ),
        ("Training", "The losses and the learning rate of each epoch.", loss_figure(history)),
    ]
    for title, caption, figure in sections:
        if figure is not None:
            yield Picture(title, caption, _encode(figure), round(100 * figure.get_figwidth()))


def _classes(result: Classification) -> list[Panel]:
    return [
        ("Confusion matrix", "The test maps, by true and chosen class.", confusion_figure(result)),
        (
            "Position on the sphere",
            "The same test images at random places, on the equator and at the north pole.",
            position_figure(result),
        ),
    ]


def _estimates(evaluation: Evaluation) -> list[Panel]:
    return [
        (
            "Estimate against truth",
            "The network on the test maps. The prior draws a posterior mean towards its centre, "
            "so a slope below 1 is right where the maps say little.",
            truth_figure(evaluation),
        ),
        (
            "The fitted line",
            "The 68% and 95% regions of the slope and intercept above.",
            line_figure(evaluation),
        ),
        ("Errors", "Every estimator's errors over the test maps.", error_figure(evaluation)),
        (
            "Bias and scatter",
            "In bins of the true value. Near the prior's edges even the exact posterior mean is "
            "biased inwards, and scatters less than the Fisher σ.",
            bias_figure(evaluation),
        ),
        (
            "Coverage",
            "How often the central intervals hold the truth. Below zero they are too narrow.",
            coverage_figure(evaluation),
        ),
        (
            "Ranks",
            "Flat if calibrated. A bowl means overconfidence, a hump caution, and a tilt bias.",
            rank_figure(evaluation),
        ),
        (
            "Joint posterior",
            "The 68% and 95% regions for the first test map.",
            corner_figure(evaluation),
        ),
    ]


def _encode(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
    return base64.b64encode(buffer.getvalue()).decode("ascii")
