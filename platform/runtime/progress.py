"""Progress on stderr: a live bar on a terminal, and an occasional plain line in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

LOG_INTERVAL_SECONDS = 15.0


def note(message: str) -> None:
    """Tell the user something that is not a result."""
    print(message, file=sys.stderr, flush=True)


class Bar:
    """How much of a job is done, and a few words on how it goes."""

    def __init__(self, display: rich.progress.Progress, title: str, total: int) -> None:
        self._display = display
        self._id = display.add_task(title, total=total, detail="")
        self._logged_at = time.monotonic()
        self._logged_line = ""

    def advance(self, steps: int = 1) -> None:
        self._display.advance(self._id, steps)
        self.update()

    def extend(self, steps: int) -> None:
        """Add slow steps to the job. A log tells of the first at once."""
        total = int(self._display.tasks[0].total or 0)
        self.update(total=total + steps)
        if not self._logged_line:
            self._log()

    def update(
        self, done: int | None = None, *, total: int | None = None, detail: str | None = None
    ) -> None:
        self._display.update(self._id, completed=done, total=total)
        if detail is not None:
            self._display.update(self._id, detail=detail)
        if time.monotonic() - self._logged_at > LOG_INTERVAL_SECONDS:
            self._log()

    def _log(self) -> None:
        task = self._display.tasks[0]
        line = f"{task.description}: {task.completed:,.0f}/{task.total:,} {task.fields['detail']}"
        if self._display.disable and line != self._logged_line:
            note(f"{line.rstrip()} ({task.elapsed:.0f} s)")
        self._logged_at, self._logged_line = time.monotonic(), line


@contextmanager
def progress(title: str, total: int) -> Iterator[Bar]:
    console = Console(stderr=True)
    display = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        rich.progress.TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        disable=not (console.is_terminal or console.is_jupyter),
        redirect_stdout=False,
        refresh_per_second=4,
    )
    with display:
        bar = Bar(display, title, total)
        yield bar
        bar._log()
