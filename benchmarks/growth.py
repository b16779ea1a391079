"""The time and memory of each command on some maps, and on ten times as many.

python benchmarks/growth.py [MAPS]    by default peak-t's own 40,000 for training
"""

import json
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import xarray

from measure import CMBFORGE, measure


def measure_all(count):
    sizes = f"--set=data={{train: {count}, val: {count // 10}, test: {count // 4}}}"
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        found = {
            "simulate": measure(CMBFORGE, "simulate", "peak-t", sizes, "--out=maps"),
            "train": measure(CMBFORGE, "train", "peak-t", "--data=maps", "--out=run"),
            "evaluate": measure(CMBFORGE, "evaluate", "run"),
        }
        np.save("maps.npy", xarray.open_zarr("maps", group="val", chunks=None).maps)
        options = "--unit=uK", "--ordering=nested", "--json", "--force"
        found["predict"] = measure(CMBFORGE, "predict", "run", "maps.npy", *options)
        history = json.loads(Path("run/history.json").read_text())
    return found, history["waiting_seconds"] / history["seconds"]


def main(count="40000"):
    (few, few_wait), (many, many_wait) = (measure_all(n * int(count)) for n in (1, 10))
    print("| command | seconds | ratio | peak GB | ratio |\n| --- | --- | --- | --- | --- |")
    for name, one, ten in zip(few, few.values(), many.values(), strict=True):
        pairs = (one.seconds, ten.seconds), (one.gigabytes, ten.gigabytes)
        cells = [f"{small:.3g} and {large:.3g} | {large / small:.2f}" for small, large in pairs]
        print(f"| `{name}` | {' | '.join(cells)} |")
    print(f"\nTraining waits for data {few_wait:.1%} and {many_wait:.1%} of the time.")


if __name__ == "__main__":
    main(*sys.argv[1:])
