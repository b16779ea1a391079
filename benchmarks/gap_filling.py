"""How far filling the mask moves the exact-likelihood amplitude, from nside 128 to nside 16.

python benchmarks/gap_filling.py PLANCK_FOLDER SKIES
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.linalg import null_space

from cmbforge.platform.files.conform import MapTarget, conform
from cmbforge.platform.files.maps import MapOptions, read_maps, read_mask
from cmbforge.platform.files.tables import read_spectra
from cmbforge.simulations.beams import gaussian_beam
from cmbforge.simulations.conventions import multipoles
from cmbforge.simulations.pixel_window import pixel_window
from cmbforge.simulations.transform import synthesise

folder, count = Path(sys.argv[1]), int(sys.argv[2])
rng = np.random.default_rng(1)
deviation = np.sqrt(read_spectra(next(folder.glob("*theory*")), "Dl", 383)["TT"])
mask = read_mask(folder / "com_mask_cutoff_0.9_nside_16.fits", 16)
cut = MapTarget(16, 47, mask, gaussian_beam(640, 47) * pixel_window(16, 47), pixel_window=True)
whole = replace(cut, mask=None)

harmonics = synthesise(np.eye(48**2)[:, None], 16)[:, 0, mask]
basis = null_space(harmonics[:4])  # no monopole or dipole
signal = (deviation[:48] * cut.transfer[0])[multipoles(47), None] * harmonics @ basis
power, modes = np.linalg.eigh(signal.T @ signal)
grid = np.linspace(0.5, 1.6, 1101)
variance = grid[:, None] * power + 1
noise = rng.standard_normal(mask.sum())


def amplitude(maps):
    data = (maps.ravel()[mask] + noise) @ basis @ modes
    log_likelihood = -0.5 * (data**2 / variance + np.log(variance)).sum(axis=1)
    return np.average(grid, weights=np.exp(log_likelihood - log_likelihood.max()))


coarse = read_maps(folder / "map_smica_nside_16.fits", "T", MapOptions("uK"))
fine = read_maps(folder / "map_smica_nside_128.fits", "T", MapOptions("uK", beam_arcmin=60))
print(f"SMICA at nside 16: {amplitude(coarse.maps):.4f}")
print(f"from nside 128, whole sky: {amplitude(conform(fine, whole)):.4f}")
print(f"from nside 128, mask filled: {amplitude(conform(fine, cut)):.4f}", flush=True)

scale = (deviation * gaussian_beam(60, 383)[0] * pixel_window(128, 383)[0])[multipoles(383)]
shifts = []
for _ in range(count):
    sky = replace(fine, maps=synthesise(scale * rng.standard_normal((1, 1, scale.size)), 128))
    shifts.append(amplitude(conform(sky, cut)) - amplitude(conform(sky, whole)))
mean, scatter = np.mean(shifts), np.std(shifts)
print(f"simulated skies: shift {mean:.4f} ± {scatter / count**0.5:.4f}, scatter {scatter:.4f}")
