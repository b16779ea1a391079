"""Time `gaussian_maps` against a loop of `healpy.synfast` and `healpy.reorder`, on one core.

    python benchmarks/gaussian_maps.py [NSIDE ...]

Both make NESTED maps to lmax = 3 nside - 1, each from its own row of spectra. Times are CPU time
a map. Ours is one whole job, with the set-up of its tables counted; "warm" is a second, shorter
job. healpy is timed after a warm-up, on a tenth as many maps, half before our job and half after.
It cannot make Q and U without T, so for QU it is given a T spectrum of zero.
"""

import os
import sys
from collections.abc import Callable
from time import process_time

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")

import healpy
import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.gaussian import gaussian_maps

MAPS_PER_JOB = {16: 10_000, 64: 1000, 256: 210}
MAPS_PER_CALL = {16: 1000, 64: 125, 256: 42}


def ours(nside: int, fields: str, spectra: Array) -> None:
    rng = np.random.default_rng(0)
    for start in range(0, len(spectra), MAPS_PER_CALL[nside]):
        rows = spectra[start : start + MAPS_PER_CALL[nside]]
        given = {"tt": rows} if fields == "T" else {"ee": rows, "bb": rows}
        gaussian_maps(nside, **given, rng=rng)


def healpy_loop(nside: int, fields: str, spectra: Array) -> None:
    for row in spectra:
        if fields == "T":
            maps = healpy.synfast(row, nside)
        else:
            maps = healpy.synfast([0 * row, row, row, 0 * row], nside, new=True)[1:]
        healpy.reorder(maps, r2n=True)


def milliseconds_a_map(
    make: Callable[[int, str, Array], None], nside: int, fields: str, count: int
) -> float:
    spectra = np.tile(1 / (1 + np.arange(3 * nside)) ** 2, (count, 1))
    start = process_time()
    make(nside, fields, spectra)
    return 1e3 * (process_time() - start) / count


def main() -> None:
    print("nside fields   maps  healpy ms   ours ms   ratio   warm ratio")
    for nside in map(int, sys.argv[1:] or MAPS_PER_JOB):
        count = MAPS_PER_JOB[nside]
        for fields in ("T", "QU"):
            milliseconds_a_map(healpy_loop, nside, fields, 1)
            before = milliseconds_a_map(healpy_loop, nside, fields, count // 20)
            cold = milliseconds_a_map(ours, nside, fields, count)
            warm = milliseconds_a_map(ours, nside, fields, MAPS_PER_CALL[nside])
            baseline = (before + milliseconds_a_map(healpy_loop, nside, fields, count // 20)) / 2
            print(
                f"{nside:5} {fields:6} {count:6} {baseline:10.3f} {cold:9.3f} "
                f"{baseline / cold:6.1f}× {baseline / warm:11.1f}×",
                flush=True,
            )


if __name__ == "__main__":
    main()
