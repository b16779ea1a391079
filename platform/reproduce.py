"""`cmbforge reproduce`: each result of the two papers, beside our own runs and the limit."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from upath import UPath

from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import Location, as_path, claim, write_atomically
from cmbforge.platform.published import ROWS, Row
from cmbforge.platform.reports.score_tables import Metrics, Table
from cmbforge.platform.runs.folder import RunFolder
from cmbforge.platform.runtime.progress import note
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import nearest

QUICK = (
    "data={train: 6000, val: 300, test: 500}",
    "training={minutes: 0.1, batch_size: 32, schedule: one_cycle}",
    "evaluation.subset=200",
)
QUICK_FNL = ("sky={nside: 16, lmax: 47}", "data={train: 1000, val: 200, test: 500}")
UNITS = {"mean_percent_error": "mean error, %", "error_percent": "wrong, %", "mae": "MAE"}
SHORT = "†"
CAPTION = f"{SHORT} falls short of the published figure."
HEADER = (
    "result",
    "measure",
    "published",
    "paper's method",
    "cmbforge",
    "classical",
    "limit",
    "over limit",
    "68% cover",
    "95% cover",
    "minutes",
)


@dataclass(frozen=True, repr=False)
class Reproduction:
    """The papers' results beside ours. A notebook shows the table."""

    table: Table
    """A line for each row that was run."""
    failures: list[str]
    """Why each row that is missing from the table could not be run."""

    def _repr_html_(self) -> str:
        failures = (f"Failed: {failure}" for failure in self.failures)
        return self.table.html("The published results beside ours", self.table.caption, *failures)

    def __repr__(self) -> str:
        return f"<Reproduction: {len(self.table.rows)} row(s), and {len(self.failures)} failed>"


def reproduce(
    names: Iterable[str] = (),
    out: Location = "runs/reproduce",
    *,
    quick: bool = False,
    mnist: str | Path | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> Reproduction:
    """Make the two papers' results again. Run again, it resumes.

    The maps of a finished run are deleted, as all together would take 40 GB.

    Args:
        names: The rows to run, such as `["tau", "fnl"]`; all of them if there is none.
        out: The folder in which each row gets runs of its own.
        quick: Train for seconds on few maps, and take f_NL at nside 16.
        mnist: A folder of MNIST's files.
        workers: The most that work at one time.
        address: Of a Ray cluster to join, in place of a private local one.

    Returns:
        The table, and the reason for each row that could not be run.

    Raises:
        InputError: If a name is unknown.
    """
    from cmbforge.platform.runtime.session import ray_session

    rows, folder = choose_rows(names), as_path(out)
    claim(folder)
    folder = folder / "quick" if quick else folder
    lines, failures = [], []
    with ray_session(address, workers=workers, lazy=True):
        for row in rows:
            ours, papers = experiments_of(row, quick=quick, mnist=mnist)
            try:
                best = _outcome(ours, folder / row.name, workers)
                paper = _outcome(papers, folder / f"{row.name}-paper", workers)
            except InputError as error:
                failures.append(f"{row.name}: {error}")
            else:
                lines.append(_line(row, best, paper))
    return Reproduction(Table(HEADER, lines, caption=CAPTION, text_columns=2), failures)


def choose_rows(names: Iterable[str]) -> list[Row]:
    """The named rows, or all, in the table's order. An unknown name is an `InputError`."""
    known = {row.name: row for row in ROWS}
    names = [name.lower() for name in ([names] if isinstance(names, str) else names)]
    for name in names:
        if name not in known:
            raise InputError(f"There is no row '{name}': {nearest(name, known)}")
    return [row for row in ROWS if row.name in names or not names]


def experiments_of(
    row: Row, *, quick: bool = False, mnist: str | Path | None = None
) -> tuple[Experiment, Experiment]:
    """With our best network, and with the paper's method."""
    last = [*QUICK, *(QUICK_FNL if row.preset == "fnl" else ())] if quick else []
    if mnist and row.preset == "mnist":
        last.append(f"sky.path={mnist}")
    papers = [*row.settings, *row.shortened, "evaluation.classical=false", *last]
    return (
        load_experiment(row.preset, [*row.settings, *last]),
        load_experiment(f"{row.preset}-paper", papers),
    )


def _outcome(experiment: Experiment, path: UPath, workers: int | None) -> Metrics:
    """A run's metrics, and the `seconds` that it took over all attempts."""
    from cmbforge.platform.run import run

    folder, clock = RunFolder(path), path / "seconds.json"
    folder.admit(experiment)
    seconds = json.loads(clock.read_bytes()) if clock.exists() else 0.0
    if not (path / "report.html").exists():
        note(f"Running {path.name}.")
        start = time.monotonic()
        try:
            run(experiment, path, workers=workers)
        finally:
            seconds += time.monotonic() - start
            write_atomically(clock, json.dumps(seconds).encode())
        for bulky in [own for own in (folder.own_store, folder.summaries) if own.exists()]:
            path.fs.rm(bulky.path, recursive=True)
    metrics = json.loads((path / "metrics.json").read_bytes())
    if fault := metrics["leak"] or metrics.get("miscalibration"):
        raise InputError(fault)
    return {**metrics, "seconds": seconds}


def _line(row: Row, best: Metrics, paper: Metrics) -> list[str]:
    def score(metrics: Metrics, estimator: str, key: str = row.score) -> float | None:
        """The mean over the parameters."""
        values = [own.get(key) for own in metrics["estimators"].get(estimator, {}).values()]
        return fmean(values) if values and None not in values else None

    classical = score(best, "chi2") or score(best, "ksw")
    limit = score(best, "exact") or (best.get("best_possible") or {}).get(row.score)
    papers, ours = score(paper, "network"), score(best, "network")
    # The exact likelihood may have had only some of the maps, and is compared on those.
    ratios = [own["mae_ratio"] for own in best.get("network_ratio", {}).get("exact", {}).values()]
    ratio = fmean(ratios) if ratios else ours and limit and ours / limit
    coverages = [score(best, "network", f"coverage_{level}") for level in (68, 95)]
    return [
        row.title,
        UNITS[row.score],
        f"{row.published:g}",
        *(_figure(value) + SHORT * ((value or 0) > row.published) for value in (papers, ours)),
        _figure(classical),
        _figure(limit),
        f"{ratio:.2f}×" if ratio else "–",
        *("–" if value is None else f"{100 * value:.1f}" for value in coverages),
        f"{paper['seconds'] / 60:.1f} and {best['seconds'] / 60:.1f}",
    ]


def _figure(value: float | None) -> str:
    return "–" if value is None else f"{value:.{1 if value >= 10 else 2}f}"
