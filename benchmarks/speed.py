"""Each feature beside its baseline, as a Markdown table. It needs 25 GB of scratch disk.

python benchmarks/speed.py [TEXT...]    only the rows whose titles hold one of the texts
"""

import math
import os
import shutil
import sys
import tempfile
import time
import timeit
from contextlib import chdir
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import commands
import functions
from measure import CMBFORGE, measure

ROUNDS, FUNCTION_SECONDS, COMMAND_SECONDS = 3, 12, 50
HERE = Path(__file__).resolve().parent
ONE_THREAD = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def duration(seconds):
    value, unit = (seconds, "s") if seconds >= 1 else (1e3 * seconds, "ms")
    return f"{float(f'{value:.3g}'):,g} {unit}"


def compare(run_side, budget):
    """Each side's best seconds and its memory, from up to three rounds within a budget of time."""
    rounds, start = [], time.monotonic()
    while len(rounds) < ROUNDS and time.monotonic() - start < budget:
        rounds.append([run_side(ours) for ours in (True, False)])
    return [min(side) for side in zip(*rounds, strict=True)]


def show(title, sides, unit=""):
    (ours, our_memory), (theirs, their_memory) = sides
    ratio = f"{math.floor(10 * theirs / ours) / 10:,.{1 if theirs < 100 * ours else 0}f}×"
    cells = [
        title,
        duration(ours) + unit,
        duration(theirs),
        ratio if theirs >= 2 * ours else f"**{ratio}**",
        f"{our_memory:.1f} and {their_memory:.1f}",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def time_function(title):
    def run_side(ours):
        command = sys.executable, HERE / "functions.py", title, "ours" if ours else "baseline"
        side = measure(*command, environment=ONE_THREAD)
        return float(side.output.split()[-1]), side.gigabytes

    show(title, compare(run_side, FUNCTION_SECONDS), f" a {functions.ROWS[title][0]}")


def time_command(title):
    arguments, (name, *values), share = commands.ROWS[title]()
    baseline = sys.executable, HERE / "plain.py", name, *map(repr, values)

    def run_side(ours):
        os.sync()
        side = measure(CMBFORGE, *arguments) if ours else measure(*baseline)
        shutil.rmtree("out", ignore_errors=True)
        return side.seconds * (1 if ours else share), side.gigabytes

    show(title, compare(run_side, COMMAND_SECONDS))


def machine_limits():
    matrix, source = np.ones((2048, 2048), np.float32), np.ones(2**26, np.float32)
    target = source.copy()
    with threadpool_limits(1):
        product = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=3))
    copy = min(timeit.repeat(lambda: np.copyto(target, source), number=1, repeat=3))
    return (
        f"One core multiplies float32 matrices at {2 * len(matrix) ** 3 / product / 1e9:.0f} "
        f"GFLOPS and copies memory at {source.nbytes / copy / 1e9:.0f} GB/s."
    )


def main(texts):
    print("| task | cmbforge | baseline | ratio | peak GB |\n| --- | --- | --- | --- | --- |")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for rows, time_row in [(functions.ROWS, time_function), (commands.ROWS, time_command)]:
            for title in rows:
                if not texts or any(text in title for text in texts):
                    time_row(title)
    print(f"\n{machine_limits()}")


if __name__ == "__main__":
    main(sys.argv[1:])
