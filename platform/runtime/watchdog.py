"""A script that clears up after a driver that was killed outright: `watchdog.py FOLDER`.

Ray's servers end with the driver. But its agents stay a minute and its files for good, and where
nothing reaps the dead raylet, as in many containers, its workers never notice and go on writing.
"""

import os
import shutil
import sys
import time
from contextlib import suppress

import psutil

FOLDER_VARIABLE = "CMBFORGE_PRIVATE_RAY"
"""Every process of a private Ray inherits it, and so is known even once its parent has gone."""

PATIENCE_SECONDS = 5


def end_processes_of(folder: str) -> None:
    """Look again until there are none, as one may have been starting another."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (processes := _processes_of(folder)) and time.monotonic() < deadline:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.01)


def _processes_of(folder: str) -> list[psutil.Process]:
    """The living ones: a zombie has no environment."""
    processes = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if process.environ().get(FOLDER_VARIABLE) == folder and pid != os.getpid():
                processes.append(process)
    return processes


if __name__ == "__main__":
    sys.stdin.read()  # which ends when the driver does
    end_processes_of(sys.argv[1])
    shutil.rmtree(sys.argv[1], ignore_errors=True)
