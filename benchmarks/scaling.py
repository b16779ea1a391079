"""How simulation scales: with workers, with the store's size, and to large maps.

    python benchmarks/scaling.py workers FOLDER [MAPS]    two workers against one, start-up aside
    python benchmarks/scaling.py memory FOLDER [MAPS]     the driver, at MAPS and ten times as many
    python benchmarks/scaling.py rates FOLDER [NSIDE]     CPU time for each map, in this process

The stores go into a temporary folder within FOLDER. `workers` needs two idle cores.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
from threadpoolctl import threadpool_limits

from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.folders import as_path
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.simulate import simulate
from cmbforge.platform.store.layout import SplitLayout, StoredSplit

REPEATS = 4
TIMED_CHUNKS = 20


def settings(nside: int, maps: int) -> list[str]:
    return [f"sky.nside={nside}", f"data={{train: {maps}, val: 2, test: 2}}"]


def workers(folder: Path, maps: int = 16_000) -> None:
    """Ray is running and its workers have imported all that they need before the clock starts."""

    def seconds(count: int, maps: int) -> float:
        with tempfile.TemporaryDirectory(dir=folder) as out:
            start = time.perf_counter()
            simulate(load_experiment("peak-t", settings(64, maps)), out, workers=count)
            return time.perf_counter() - start

    ratios = []
    with ray_session("local"):
        seconds(2, maps // 4)
        for repeat in range(REPEATS):
            order = (1, 2) if repeat % 2 else (2, 1)  # so that a drift in speed favours neither
            times = {count: seconds(count, maps) for count in order}
            one, two = times[1], times[2]
            ratios.append(one / two)
            print(f"one worker {maps / one:,.0f} maps/s, two {maps / two:,.0f}: {one / two:.2f}×")
    print(f"median: {statistics.median(ratios):.2f}×")


def memory(folder: Path, maps: int = 100_000) -> None:
    """The largest resident size of the `cmbforge simulate` process, sampled ten times a second."""
    for count in (maps, 10 * maps):
        command = [Path(sys.executable).with_name("cmbforge"), "simulate", "peak-t"]
        command.append("--address=local")
        command += [f"--set={setting}" for setting in settings(8, count)]
        with tempfile.TemporaryDirectory(dir=folder) as out:
            driver = psutil.Popen([*command, "--out", out], stdout=subprocess.DEVNULL)
            peak = 0
            while driver.poll() is None:
                peak = max(peak, driver.memory_info().rss)
                time.sleep(0.1)
        if driver.returncode:
            sys.exit(driver.returncode)
        print(f"{count:>9,} maps: {peak / 1e6:,.0f} MB")


def rates(folder: Path, nside: int = 256) -> None:
    """What a task does for each chunk, and what a reader does, on one thread."""
    for preset in ("peak-t", "peak-qu"):
        changes = [*settings(nside, 10**6), "instrument.noise.sigma=1"]
        experiment = load_experiment(preset, changes)
        layout = SplitLayout.of(experiment, "train", has_response=False)
        with threadpool_limits(1), tempfile.TemporaryDirectory(dir=folder) as out:
            split, simulator = StoredSplit(as_path(out), layout), build_simulator(experiment)
            simulator.simulate(1, "train", layout.samples(0))  # builds the transform's tables
            start = time.process_time()
            for index in range(TIMED_CHUNKS):
                split.write(index, simulator.simulate(1, "train", layout.samples(index)))
            written = time.process_time()
            for index in range(TIMED_CHUNKS):
                split.read(index)
            read = time.process_time()
        to_ms = 1000 / (TIMED_CHUNKS * layout.rows)
        print(
            f"{experiment.sky.fields}: {layout.stored_bytes / layout.size / 1e6:.2f} MB a map, "
            f"{(written - start) * to_ms:.1f} ms to simulate and write, "
            f"{(read - written) * to_ms:.2f} ms to read and check; "
            f"{psutil.Process().memory_info().rss / 1e9:.1f} GB resident"
        )


if __name__ == "__main__":
    measure = {"workers": workers, "memory": memory, "rates": rates}[sys.argv[1]]
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    measure(Path(sys.argv[2]), *map(int, sys.argv[3:]))
