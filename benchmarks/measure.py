"""The time and the peak memory of a command."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

CMBFORGE = Path(sys.executable).with_name("cmbforge")
SAMPLING_SECONDS = 0.25


@dataclass(frozen=True)
class Measurement:
    seconds: float
    gigabytes: float
    """The peak of the resident memory of all its processes together."""
    output: str


def measure(*command, folder=None, environment=None):
    arguments, peak, start = list(map(str, command)), 0, time.perf_counter()
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            arguments, cwd=folder, env=environment, stdout=output, stderr=errors
        )
        while process.returncode is None:
            with suppress(psutil.Error):
                top = psutil.Process(process.pid)
                peak = max(peak, sum(p.memory_info().rss for p in [top, *top.children(True)]))
            with suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLING_SECONDS)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(arguments)} failed:\n{errors.read()}")
        return Measurement(seconds, peak / 1e9, output.read())
