"""The record of a search, from which an interrupted one continues. Only the driver writes it."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

from pydantic import BaseModel, ValidationError

from cmbforge.platform.folders import write_atomically
from cmbforge.platform.reports.score_tables import Table
from cmbforge.platform.runs.folder import RunFolder
from cmbforge.simulations.errors import InputError

Status = Literal["running", "finished", "stopped", "failed"]

# The best of many like trials beats the first by chance alone, and is then no better on new maps.
HEAD_START = 0.01  # of the first trial's error


@dataclass
class Trial:
    """One point of a search, and what came of it."""

    number: int
    point: dict[str, Any]
    minutes: float | None
    """The most that it may train."""
    status: Status = "running"
    """`stopped` is by ASHA, for being behind the others."""
    milestones: list[float] = field(default_factory=list)
    error: float | None = None
    """The last validation error that it reported."""
    weights: int = 0
    seconds: float = 0.0
    failure: str = ""


class _Record(BaseModel, strict=True):
    experiment: dict[str, Any]
    store: str
    seconds: float
    trials: list[Trial]
    winner: int | None


def damaged(run: RunFolder) -> InputError:
    """The error for a record that cannot be read or followed."""
    return InputError(
        f"{run.ledger} is damaged or is no record of a search: restore it from a copy, or search "
        "again with another --out."
    )


@dataclass
class Ledger:
    """A search's experiment, trials and time spent."""

    run: RunFolder
    experiment: dict[str, Any]
    store: str
    """The identity of the maps that all trials share."""
    seconds: float = 0.0
    trials: list[Trial] = field(default_factory=list)
    winner: int | None = None
    """The trial whose model the run holds."""

    @classmethod
    def read(cls, run: RunFolder) -> Self | None:
        """The search in a run's folder, if it has one. A damaged record raises InputError."""
        if not run.ledger.exists():
            return None
        try:
            record = _Record.model_validate_json(run.ledger.read_bytes())
        except ValidationError:
            raise damaged(run) from None
        numbered = all(trial.number == number for number, trial in enumerate(record.trials))
        if not numbered or not all(
            isinstance(t.point.get("model.name"), str) for t in record.trials
        ):
            raise damaged(run)
        return cls(run, **dict(record))

    def write(self) -> None:
        """Replace the record in the run's folder, atomically."""
        content = {name: value for name, value in vars(self).items() if name != "run"}
        write_atomically(self.run.ledger, json.dumps(content, indent=1, default=asdict).encode())

    def folder(self, trial: Trial) -> RunFolder:
        """Where the trial is a run of its own."""
        return RunFolder(self.run.path / "trials" / f"{trial.number:03}")

    @property
    def ranked(self) -> list[Trial]:
        """Those that finished first, and the best of them at the top."""
        order = ["finished", "stopped", "running", "failed"]

        def rank(trial: Trial) -> tuple[int, float, int]:
            error = (trial.error or 0) * (1 - HEAD_START * (trial.number == 0))
            return order.index(trial.status), error, trial.number

        return sorted(self.trials, key=rank)

    def leaderboard(self) -> Table:
        """The `ranked` trials, for the report and the terminal."""
        rows = [
            [
                str(trial.number),
                trial.point["model.name"],
                _settings(trial),
                f"{trial.status}: {trial.failure}" if trial.failure else trial.status,
                "–" if trial.error is None else f"{trial.error:.3g}",
                f"{trial.weights:,}",
                f"{trial.seconds:.0f}",
            ]
            for trial in self.ranked
        ]
        caption = (
            "The error is on the validation maps: the mean absolute error in percent of the "
            "prior's range, or the percentage of wrong classes. A stopped trial fell behind the "
            "others, and has its error at that point. To displace trial 0, another must beat it by "
            f"{HEAD_START:.0%}."
        )
        header = ["trial", "network", "settings", "outcome", "error", "weights", "seconds"]
        return Table(header, rows, "Leaderboard", caption, text_columns=4)


def _settings(trial: Trial) -> str:
    settings = [
        f"{name.rpartition('.')[2]}={f'{value:.2g}' if isinstance(value, float) else value}"
        for name, value in trial.point.items()
        if name != "model.name"
    ]
    return " ".join(settings) or "the experiment's own"
