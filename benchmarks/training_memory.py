"""Peak memory and the wait for data when training from a store and from one ten times larger.

    python benchmarks/training_memory.py FOLDER [MAPS [SETTING...]]

Memory is the largest resident size of any one process of `cmbforge train`, sampled ten times a
second. FOLDER receives the stores and runs.
"""

import json
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

COMMAND = Path(sys.executable).with_name("cmbforge")


def peak_megabytes(arguments: list[str | Path]) -> float:
    process = psutil.Popen([COMMAND, *arguments], stdout=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, *(p.memory_info().rss for p in [process, *process.children(True)]))
        time.sleep(0.1)
    if process.returncode:
        sys.exit(process.returncode)
    return peak / 1e6


def main(folder: str, maps: str = "10000", *settings: str) -> None:
    for count in (int(maps), 10 * int(maps)):
        store, run = Path(folder, f"{count}.zarr"), Path(folder, f"run-{count}")
        changes = [f"data={{train: {count}, val: 1000, test: 100}}", "training.epochs=3", *settings]
        experiment = ["peak-t", *(f"--set={change}" for change in changes)]
        subprocess.run(
            [COMMAND, "simulate", *experiment, "--out", store],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        peak = peak_megabytes(["train", *experiment, "--data", store, "--out", run])
        history = json.loads((run / "history.json").read_text())
        waiting = history["waiting_seconds"] / history["seconds"]
        print(f"{count:>9,} maps: {peak:,.0f} MB, waiting for data {waiting:.1%} of the time")


if __name__ == "__main__":
    main(*sys.argv[1:])
