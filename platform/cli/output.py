"""Results as they are printed."""

import json
import shutil
import sys
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from cmbforge.platform.models.wording import statement
from cmbforge.platform.reports.score_tables import Table

if TYPE_CHECKING:
    from cmbforge.platform.evaluate import Result
    from cmbforge.platform.forecast import Forecast
    from cmbforge.platform.predict import Prediction

HELD_BYTES = 2**20  # of results in memory; more go to a scratch file


def print_table(table: Table) -> None:
    """To stdout, and as wide as it needs unless that is a terminal."""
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


def print_evaluation(result: Result) -> None:
    """The scores in brief, the verdict, any advice, and where the report is."""
    print_table(result.table)
    print(f"\n{result.verdict}")
    if advice := result.metrics.get("advice"):
        print(advice)
    print(f"Report: {result.report}")


def print_predictions(predictions: Iterable[Prediction], *, as_json: bool) -> bool:
    """Say whether every map had an estimate. No result is printed unless all files can be read."""
    all_answered = True
    with SpooledTemporaryFile(HELD_BYTES, "w+", encoding="utf-8", errors="surrogateescape") as held:
        for number, prediction in enumerate(predictions):
            all_answered &= prediction.parameters is not None
            for message in prediction.messages:
                print(message, file=sys.stderr)
            if as_json:
                held.write(", " * bool(number) + json.dumps(vars(prediction)))
            else:
                held.write("".join(_lines(prediction)))
        if not all_answered:
            print("Such a map gets no estimate; --force gives one regardless.", file=sys.stderr)
        held.seek(0)
        sys.stdout.write("[" * as_json)
        shutil.copyfileobj(held, sys.stdout)
        sys.stdout.write("]\n" * as_json)
    return all_answered


def print_forecast(forecast: Forecast) -> None:
    """The bound on each parameter, and the disk, memory and time needed."""
    for name, sigma in forecast.fisher_sigma.items():
        print(f"σ({name}) ≥ {sigma:.4g}" if sigma else f"σ({name}): no bound is known")
    if forecast.withheld:
        print(f"There is no Fisher bound, as {forecast.withheld}.")
    elif forecast.fisher_method:
        print(f"Fisher bound at the centre of the prior, {forecast.fisher_method}")
    print(*forecast.needs, sep="\n")


def _lines(prediction: Prediction) -> Iterator[str]:
    for name, estimate in (prediction.parameters or {}).items():
        yield f"{prediction.source}: {name} {statement(estimate)}\n"
    for estimator, parameters in prediction.classical.items():
        for name, estimate in parameters.items():
            yield f"{prediction.source}, by {estimator}: {name} {statement(estimate)}\n"
