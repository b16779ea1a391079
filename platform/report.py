"""The report of a run: one HTML page that needs no other file."""

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from math import floor, log10
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from cmbforge import __version__
from cmbforge.analysis.evaluation import Evaluation
from cmbforge.analysis.figures.accuracy import bias_figure, error_figure, truth_figure
from cmbforge.analysis.figures.calibration import coverage_figure, rank_figure
from cmbforge.analysis.figures.learning import loss_figure
from cmbforge.analysis.figures.posteriors import corner_figure
from cmbforge.analysis.figures.sky import map_figure, spectrum_figure

DOTS_PER_INCH = 130
SCORES = {
    "mean_percent_error": "mean error [%]",
    "mae": "MAE",
    "rmse": "RMSE",
    "mean_sigma": "mean σ",
    "bias": "bias",
    "r2": "R²",
    "slope": "slope",
    "scatter_over_slope": "scatter over slope",
    "coverage_68": "68% coverage",
    "coverage_95": "95% coverage",
}


@dataclass(frozen=True)
class Picture:
    title: str
    caption: str
    png: str
    """In base 64."""
    width: int
    """In CSS pixels."""


def render_report(
    evaluation: Evaluation,
    *,
    title: str,
    history: Sequence[Mapping[str, float]],
    experiment_yaml: str,
    notes: Sequence[str] = (),
) -> str:
    """`history` has a row an epoch: epoch, train_loss, val_loss, learning_rate and seconds."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["with_error"] = with_error
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    metrics = evaluation.metrics()
    return environment.from_string(template).render(
        title=title,
        version=__version__,
        metrics=metrics,
        parameters=evaluation.priors.bounds,
        scores=SCORES,
        contenders_of=partial(_contenders, metrics),
        notes=[*notes, *metrics["notes"]],
        pictures=list(_pictures(evaluation, history)),
        experiment_yaml=experiment_yaml,
    )


def with_error(value: float | None, error: float | None) -> str:
    """A number and its standard error, rounded to the error's second digit."""
    if value is None:
        return "–"
    if not error:
        return f"{value:.3g}"
    digits = max(0, 1 - floor(log10(error)))
    return f"{value:.{digits}f} ± {error:.{digits}f}"


def _contenders(metrics: Mapping[str, Any], parameter: str) -> list[tuple[str, int, Any]]:
    """The table's columns: a name, a number of maps and their scores."""
    columns = []
    for name, scores in metrics["estimators"].items():
        subset = metrics["subsets"].get(name)
        columns.append(
            (name, subset["size"] if subset else metrics["test_size"], scores[parameter])
        )
        if subset:
            columns.append(("network, same maps", subset["size"], subset["network"][parameter]))
    return columns


def _pictures(evaluation: Evaluation, history: Sequence[Mapping[str, float]]) -> Iterator[Picture]:
    example = evaluation.example
    sections = [
        (
            "Estimate against truth",
            "The network on the test maps. The prior draws a posterior mean towards its centre, "
            "so a slope below 1 is right where the maps say little.",
            truth_figure(evaluation),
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
        ("A test map", "As the network sees it. Grey is masked.", map_figure(example)),
        (
            "Spectra",
            f"The mean over {example.averaged} test maps, in the first channel. On a cut sky it is "
            "the pseudo-spectrum over f_sky, which mixes multipoles, and E with B.",
            spectrum_figure(example),
        ),
        ("Training", "The losses and the learning rate of each epoch.", loss_figure(history)),
    ]
    for title, caption, figure in sections:
        if figure is not None:
            yield Picture(title, caption, _encode(figure), round(100 * figure.get_figwidth()))


def _encode(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=DOTS_PER_INCH)
    return base64.b64encode(buffer.getvalue()).decode("ascii")
