"""Each feature beside its baseline, as a Markdown table. It needs 25 GB of scratch disk.

python benchmarks/speed.py [TEXT...]    only the rows whose titles hold one of the texts
"""

import os
import shutil
import sys
import tempfile
import timeit
from contextlib import chdir
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

import commands
import functions
from measure import CMBFORGE, measure

HERE = Path(__file__).resolve().parent
ONE_THREAD = os.environ | dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")


def duration(seconds):
    value, unit = (seconds, "s") if seconds >= 1 else (1e3 * seconds, "ms")
    return f"{float(f'{value:.3g}'):,g} {unit}"


def show(title, ours, theirs, memory, unit=""):
    ratio = f"{theirs / ours:,.{1 if theirs < 100 * ours else 0}f}×"
    cells = [
        title,
        duration(ours) + unit,
        duration(theirs),
        ratio if theirs >= 2 * ours else f"**{ratio}**",
        "{:.1f} and {:.1f}".format(*memory),
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def time_function(title):
    command = sys.executable, HERE / "functions.py", title
    sides = [measure(*command, side, environment=ONE_THREAD) for side in ("ours", "baseline")]
    seconds = [float(side.output.split()[-1]) for side in sides]
    show(title, *seconds, [side.gigabytes for side in sides], f" a {functions.ROWS[title][0]}")


def time_command(title):
    ours, (name, *arguments), share = commands.ROWS[title]()
    sides = []
    for command in (
        [CMBFORGE, *ours],
        [sys.executable, HERE / "plain.py", name, *map(repr, arguments)],
    ):
        os.sync()
        sides.append(measure(*command))
        shutil.rmtree("out", ignore_errors=True)
    show(title, sides[0].seconds, share * sides[1].seconds, [side.gigabytes for side in sides])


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
