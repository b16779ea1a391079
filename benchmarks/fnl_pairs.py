"""CPU time of one temperature pair at lmax 191, in calls of `healpy.synfast` at nside 64.

Run with `OMP_NUM_THREADS=1 python benchmarks/fnl_pairs.py`.
"""

import time
from statistics import median
from timeit import timeit

import healpy as hp
import numpy as np
from threadpoolctl import threadpool_limits

from cmbforge.simulations.nongaussian.generator import draw_pairs
from cmbforge.simulations.nongaussian.tables import RadialTables

NSIDE, LMAX = 64, 191


def main() -> None:
    rng = np.random.default_rng(0)
    start = time.process_time()
    tables = RadialTables.compute("wmap5", LMAX, "T")
    print(f"tables, once    {time.process_time() - start:7.1f} s ({len(tables.shells)} shells)")

    spectrum = tables.spectra[:, 0, 0]
    pairs, maps = [], []
    for _ in range(7):  # in turns, so that both meet the same load
        pairs.append(
            timeit(lambda: draw_pairs(tables, 4, rng=rng), timer=time.process_time, number=1) / 4
        )
        maps.append(
            timeit(lambda: hp.synfast(spectrum, NSIDE), timer=time.process_time, number=40) / 40
        )
    print(f"one pair        {1e3 * median(pairs):7.1f} ms")
    print(f"healpy.synfast  {1e3 * median(maps):7.1f} ms")
    print(f"ratio           {median(pairs) / median(maps):7.1f} (the target is at most 25)")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
