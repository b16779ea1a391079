"""Progress on stderr: a live bar on a terminal, and an occasional plain line in a log."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import rich.progress
from rich.console import Console
from upath import UPath

from cmbforge.platform.folders import peek

LOG_INTERVAL_SECONDS = 15.0
POLL_SECONDS = 1.0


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
        """Count that many more steps as done."""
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
        """Set whichever are given of the steps done, their total and the words."""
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
    """Show a job of `total` steps for the length of a block."""
    console = Console(stderr=True)
    # In a notebook, rich can redraw a bar only within a widget.
    is_live = bool(find_spec("ipywidgets")) if console.is_jupyter else console.is_terminal
    display = rich.progress.Progress(
        rich.progress.TextColumn("{task.description}", markup=False),
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
        rich.progress.TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        disable=not is_live,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    with display:
        bar = Bar(display, title, total)
        yield bar
        bar._log()


@contextmanager
def following(file: UPath, tell: Callable[[Any], None]) -> Iterator[None]:
    """Pass on the JSON that a worker keeps writing to `file`, which is removed before and after.

    `tell` is called every second from another thread, and once more if the block ends well.
    """
    finished = threading.Event()

    def poll() -> None:
        if state := peek(file):
            tell(state)

    def keep_polling() -> None:
        while not finished.wait(POLL_SECONDS):
            poll()

    file.unlink(missing_ok=True)
    thread = threading.Thread(target=keep_polling, daemon=True)
    thread.start()
    try:
        try:
            yield
        finally:
            finished.set()
            thread.join()
        poll()
    finally:
        file.unlink(missing_ok=True)
