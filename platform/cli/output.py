"""Results as they are printed."""

import json
import math
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

if TYPE_CHECKING:
    from cmbforge.platform.evaluate import Result
    from cmbforge.platform.forecast import Forecast
    from cmbforge.platform.predict import Prediction

COLUMNS = {
    "mean_percent_error": ("mean error", "{:.2f}%"),
    "rmse": ("rms error", "{:.3g}"),
    "r2": ("R²", "{:.4f}"),
    "coverage_68": ("in 68%", "{:.1%}"),
    "coverage_95": ("in 95%", "{:.1%}"),
}


def print_evaluation(result: "Result") -> None:
    table = Table("parameter", "estimator", box=None, pad_edge=False)
    for heading, _ in COLUMNS.values():
        table.add_column(heading, justify="right")
    estimators = result.evaluation.metrics()["estimators"]
    for parameter in estimators["network"]:
        for name, scores in estimators.items():
            values = [(scores[parameter][key], form) for key, (_, form) in COLUMNS.items()]
            cells = ["–" if value is None else form.format(value) for value, form in values]
            table.add_row(Text(parameter), name, *cells)
    Console(highlight=False).print(table)
    print(f"\n{result.evaluation.verdict}\nReport: {result.folder / 'report.html'}")


def print_predictions(predictions: "list[Prediction]", *, as_json: bool) -> None:
    for prediction in predictions:
        for message in prediction.messages:
            print(message, file=sys.stderr)
    if any(prediction.parameters is None for prediction in predictions):
        print("Such a map gets no estimate; --force gives one regardless.", file=sys.stderr)
    if as_json:
        print(json.dumps([asdict(prediction) for prediction in predictions]))
        return
    for prediction in predictions:
        for name, estimate in (prediction.parameters or {}).items():
            print(f"{prediction.source}: {name} = {_measurement(estimate)}")


def print_forecast(forecast: "Forecast") -> None:
    for name, sigma in forecast.fisher_sigma.items():
        print(f"σ({name}) ≥ {sigma:.4g}" if sigma else f"σ({name}): no bound is known")
    if forecast.fisher_method:
        print(f"Fisher bound at the centre of the prior, {forecast.fisher_method}")
    print(f"Disk: {forecast.disk_bytes / 1e9:,.2f} GB")
    print(f"Memory: roughly {forecast.memory_bytes / 1e9:,.1f} GB for each training worker")


def _measurement(estimate: dict[str, Any]) -> str:
    """To two significant figures of its error."""
    if not estimate["sigma"]:
        return f"{estimate['mean']:.4g}"
    form = f"{{:.{max(0, 1 - math.floor(math.log10(estimate['sigma'])))}f}}"
    text = f"{form} ± {form}  (68%: {form} to {form}; 95%: {form} to {form})"
    intervals = [*estimate["interval_68"], *estimate["interval_95"]]
    return text.format(estimate["mean"], estimate["sigma"], *intervals)
