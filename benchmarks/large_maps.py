"""CPU time and peak memory on nside-2048 I, Q, U files. Needs 2 GB of scratch disk.

python benchmarks/large_maps.py
"""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from cmbforge.platform.files.conform import MapTarget, conform
from cmbforge.platform.files.maps import MapOptions, read_maps
from cmbforge.platform.files.writing import write_map
from cmbforge.platform.noise_command import measure_noise
from cmbforge.simulations.beams import gaussian_beam
from cmbforge.simulations.conventions import cell_count
from cmbforge.simulations.sphere.masks import galactic_mask


def write_files(folder):
    import healpy as hp

    rng = np.random.default_rng(0)
    for name in ("half1.fits", "half2.fits"):
        maps = rng.standard_normal((3, cell_count(2048)), dtype=np.float32)
        hp.write_map(folder / name, maps, dtype=np.float32, column_units="uK")
    write_map(folder / "mask.fits", galactic_mask(64, 12), "T", "")


def conform_to_nside_16(folder):
    sky = read_maps(folder / "half1.fits", "TQU", MapOptions(beam_arcmin=5))
    conform(sky, MapTarget(16, 47, galactic_mask(16, 20), gaussian_beam(640, 47), False))


def masked_noise(folder):
    halves = folder / "half1.fits", folder / "half2.fits"
    measure_noise(*halves, folder / "noise.txt", mask=folder / "mask.fits")


def measure(step, folder):
    step(folder)
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return f"{step.__name__}: {time.process_time():.0f} CPU seconds, {gigabytes:.2f} GB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for step in (write_files, conform_to_nside_16, masked_noise):
            with ProcessPoolExecutor(1) as fresh_process:
                print(fresh_process.submit(measure, step, Path(scratch)).result(), flush=True)
