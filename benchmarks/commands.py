"""The rows that are timed as whole commands, start-up included, on all the cores.

A row is a function that makes its input files in the current folder, and gives our command's
arguments, the baseline's, and how many times more work ours does. Both write only to `out`.
"""

from functools import cache, partial
from pathlib import Path

import healpy as hp
import numpy as np

from cmbforge.simulations import gaussian_maps

from measure import CMBFORGE, measure

RNG = np.random.default_rng(0)
AS_STORED = ["--unit=uK", "--ordering=nested"]


def sizes(train, test=2):
    return f"--set=data={{train: {train}, val: {max(2, test // 10)}, test: {test}}}"


@cache
def store(train, test):
    path = f"{train}-{test}.zarr"
    measure(CMBFORGE, "simulate", "peak-qu", sizes(train, test), "--out", path)
    return path


@cache
def trained_run():
    measure(CMBFORGE, "train", "peak-qu", "--data", store(5000, 10_000), "--out", "run")
    return "run"


@cache
def map_file(count):
    spectra = np.exp(-((np.arange(48) - RNG.uniform(5, 20, (2, count, 1))) ** 2) / 50) + 1e-5
    np.save(f"{count}.npy", gaussian_maps(16, ee=spectra[0], bb=spectra[1], rng=RNG))
    return f"{count}.npy"


def fits_file(path, nside, fields):
    maps = RNG.standard_normal((fields, 12 * nside**2), np.float32)
    seed = [("SEED", int(RNG.integers(10**9)))]  # so that no two headers are the same
    hp.write_map(path, maps, dtype=np.float32, column_units="uK", coord="G", extra_header=seed)
    return str(path)


def simulate(nside, fields, count, fsky=1, options=()):
    """A cut sky has white noise too."""
    settings = [f"peak-{fields.lower()}", f"--set=sky.nside={nside}", sizes(count - 4), *options]
    if fsky < 1:
        settings.append(f"--set=instrument={{mask: {{fsky: {fsky}}}, noise: {{sigma: 1}}}}")
    return ["simulate", *settings, "--out=out"], ["simulate", nside, fields, count, fsky], 1


def train(count):
    settings = ["peak-qu-paper", "--set=training.epochs=1", "--data", store(count, 2)]
    return ["train", *settings, "--out=out"], ["train", map_file(count)], 1


def evaluate():
    return ["evaluate", trained_run()], ["evaluate", map_file(10_000), 20], 10_000 / 20


def predict(count):
    ours = ["predict", trained_run(), map_file(count), *AS_STORED, "--json", "--force"]
    return ours, ["predict", map_file(count)], 1


def import_files(count):
    Path("maps").mkdir()
    names = [Path(fits_file(f"maps/{number}.fits", 64, 2)).name for number in range(count)]
    rows = [f"{name},{RNG.uniform(5, 20)},{RNG.uniform(5, 20)}" for name in names]
    Path("maps.csv").write_text("\n".join(["file,ell_p_e,ell_p_b", *rows]))
    ours = ["import", "peak-qu", "--set=sky.nside=64", "maps", "maps.csv", "--out=out"]
    return ours, ["import_files", "maps"], 1


def noise(nside):
    halves = [fits_file(f"half{number}.fits", nside, 3) for number in (1, 2)]
    return ["noise", *halves, "--out=out/noise.txt"], ["noise", *halves], 1


ROWS = {
    "`simulate`, QU, nside 64, 45,000 maps, on Ray": partial(
        simulate, 64, "QU", 45_000, options=["--address=local"]
    ),
    "`simulate`, T, nside 16, 300,000 maps": partial(simulate, 16, "T", 300_000),
    "`simulate`, T, nside 256, 1,000 maps": partial(simulate, 256, "T", 1000),
    "`simulate`, QU, nside 32, 20,000 noisy maps, 70% of the sky": partial(
        simulate, 32, "QU", 20_000, 0.7
    ),
    "`simulate`, QU, nside 16, 10,000 maps": partial(simulate, 16, "QU", 10_000),
    "`simulate`, T, nside 16, 100 maps": partial(simulate, 16, "T", 100),
    "`train` of `nnhealpix`, QU, one pass over 30,000 maps": partial(train, 30_000),
    "`evaluate`, QU, 10,000 maps": evaluate,
    "`predict`, QU, 10,000 maps": partial(predict, 10_000),
    "`predict`, QU, 1 map": partial(predict, 1),
    "`import`, QU, nside 64, 3,000 files": partial(import_files, 3000),
    "`noise`, TQU, nside 512": partial(noise, 512),
}
