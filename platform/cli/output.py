"""Results as they are printed."""

import json
import math
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from cmbforge.platform.score_tables import Table, brief_table

if TYPE_CHECKING:
    from cmbforge.platform.evaluate import Result
    from cmbforge.platform.forecast import Forecast
    from cmbforge.platform.predict import Prediction


def print_table(table: Table) -> None:
    columns = [
        Column(
            Text(heading),
            justify="left" if number < table.text_columns else "right",
            overflow="fold",
        )
        for number, heading in enumerate(table.header)
    ]
    shown = RichTable(*columns, box=None, pad_edge=False)
    for row in table.rows:
        shown.add_row(*map(Text, row))
    Console(highlight=False, width=None if sys.stdout.isatty() else 200).print(shown)


def print_evaluation(result: "Result") -> None:
    print_table(brief_table(result.evaluation.metrics()))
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
        for estimator, parameters in prediction.classical.items():
            for name, estimate in parameters.items():
                print(f"{prediction.source}, by {estimator}: {name} = {_measurement(estimate)}")


def print_forecast(forecast: "Forecast") -> None:
    for name, sigma in forecast.fisher_sigma.items():
        print(f"σ({name}) ≥ {sigma:.4g}" if sigma else f"σ({name}): no bound is known")
    if forecast.fisher_method:
        print(f"Fisher bound at the centre of the prior, {forecast.fisher_method}")
    print(f"Disk: {forecast.disk_bytes / 1e9:,.2f} GB")
    print(f"Memory: roughly {forecast.memory_bytes / 1e9:,.1f} GB for each training worker")


def _measurement(estimate: dict[str, Any]) -> str:
    """To two significant figures of its error."""
    if "probability" in estimate:
        return f"{estimate['mean']}  (probability {estimate['probability']:.1%})"
    if not estimate["sigma"]:
        return f"{estimate['mean']:.4g}"
    form = f"{{:.{max(0, 1 - math.floor(math.log10(estimate['sigma'])))}f}}"
    text = f"{form} ± {form}  (68%: {form} to {form}; 95%: {form} to {form})"
    intervals = [*estimate["interval_68"], *estimate["interval_95"]]
    return text.format(estimate["mean"], estimate["sigma"], *intervals)
