"""The baselines: what one would write with healpy, plain PyTorch and emcee. No cmbforge here.

Each imports only what it needs. `python plain.py NAME ARGUMENT...` runs one as a script.
"""

import os
import sys
from ast import literal_eval
from functools import partial
from multiprocessing import Pool
from pathlib import Path

import numpy as np

ELL = np.arange(48)


def peak_spectrum(peak, lmax):
    return np.exp(-((np.arange(lmax + 1) - peak) ** 2) / 50) + 1e-5


def gaussian_map(spectrum, nside, fields):
    """healpy makes no Q and U without T, so for QU the T spectrum is zero."""
    import healpy as hp

    if fields == "T":
        return hp.reorder(hp.synfast(spectrum, nside), r2n=True)[None]
    maps = hp.synfast(
        [spectrum * ("T" in fields), spectrum, spectrum, 0 * spectrum], nside, new=True
    )
    return hp.reorder(maps[-len(fields) :], r2n=True)


def wiener(maps, weights, spectra, steps):
    """Conjugate gradients on ducc0, in single precision. The maps are taken to be in RING order."""
    import ducc0
    import healpy as hp

    nside, lmax = hp.get_nside(maps), spectra.shape[1] - 1
    grid = ducc0.healpix.Healpix_Base(nside, "RING").sht_info()
    grid |= {"lmax": lmax, "spin": 2 * len(maps) - 2}
    ell, m = hp.Alm.getlm(lmax)
    root, twice = np.sqrt(spectra[:, ell], dtype=np.float32), np.where(m, 2, 1).astype(np.float32)
    errors = 1 / (1 + root**2 * np.float32(weights.max() * maps.shape[1] / (4 * np.pi)))

    def back(values):
        return root * ducc0.sht.adjoint_synthesis(map=weights * values, **grid)

    residual = back(maps)
    solution, direction = np.zeros_like(residual), errors * residual
    size = np.vdot(residual, twice * direction).real
    for _ in range(steps):
        change = direction + back(ducc0.sht.synthesis(alm=root * direction, **grid))
        length = size / np.vdot(direction, twice * change).real
        solution += length * direction
        residual -= length * change
        scaled = errors * residual
        earlier, size = size, np.vdot(residual, twice * scaled).real
        direction = scaled + size / earlier * direction
    return root * solution


def fnl_pair(roots, weights, nside, rng):
    """Elsner and Wandelt's method: Φ on each shell, squared on a grid of twice the nside."""
    import healpy as hp

    lmax = len(roots) - 1
    ell = hp.Alm.getlm(lmax)[0]
    white = rng.standard_normal((len(ell), roots.shape[-1], 2)) @ [1, 1j]
    potential = np.einsum("mij,mj->im", roots[ell], white, order="C")
    squares = [hp.map2alm(hp.alm2map(a, 2 * nside) ** 2, lmax, iter=0) for a in potential]
    return (weights[ell].T * potential).sum(0), (weights[ell].T * squares).sum(0)


def projected_image(image, vectors, rng):
    from scipy.ndimage import map_coordinates
    from scipy.spatial.transform import Rotation

    x, y, z = Rotation.random(rng=rng).as_matrix() @ vectors
    height, width = np.radians(rng.uniform(120, [180, 360]))
    places = np.array([np.arcsin(z) / height, np.arctan2(y, x) / width])
    return map_coordinates(image, (0.5 - places) * len(image) - 0.5, order=1)


def emcee_fit(maps, rng):
    """The peaks of E and B from NESTED Q and U, with about 50 autocorrelation times."""
    import emcee
    import healpy as hp

    ring = hp.reorder([0 * maps[0], *maps], n2r=True)
    measured, ell = hp.anafast(ring, lmax=47)[1:3, 2:].T, ELL[2:, None]

    def log_posterior(peaks):
        power = np.exp(-((ell - peaks[:, None]) ** 2) / 50) + 1e-5
        values = -np.sum((ell + 0.5) * (measured / power + np.log(power)), axis=(1, 2))
        return np.where(((peaks > 5) & (peaks < 20)).all(axis=1), values, -np.inf)

    trials = rng.uniform(5, 20, (2000, 2))
    sampler = emcee.EnsembleSampler(8, 2, log_posterior, vectorize=True)
    sampler.run_mcmc(trials[np.argsort(log_posterior(trials))[-8:]], 1700)
    return sampler.get_chain(discard=200, flat=True)


def _save_maps(nside, fields, fsky, block):
    import healpy as hp

    rng = np.random.default_rng(block.start)
    peaks = rng.uniform(5, 20, len(block))
    maps = [gaussian_map(peak_spectrum(peak, 3 * nside - 1), nside, fields) for peak in peaks]
    maps = np.array(maps, np.float32)
    if fsky < 1:
        maps += rng.standard_normal(maps.shape, np.float32)
        maps *= hp.pix2vec(nside, np.arange(maps.shape[-1]), nest=True)[2] > 1 - 2 * fsky
    np.save(Path("out", f"{block.start}.npy"), maps)


def _save_files(paths):
    import healpy as hp

    maps = [hp.read_map(path, field=None, nest=True, dtype=np.float32) for path in paths]
    np.save(Path("out", f"{paths[0].stem}.npy"), maps)


def _in_parallel(function, items):
    os.environ["OMP_NUM_THREADS"] = "1"
    Path("out").mkdir()
    with Pool() as pool:
        pool.map(function, [items[start : start + 50] for start in range(0, len(items), 50)], 1)


def simulate(nside, fields, count, fsky):
    _in_parallel(partial(_save_maps, nside, fields, fsky), range(count))


def import_files(folder):
    _in_parallel(_save_files, sorted(Path(folder).glob("*.fits")))


def train(file):
    """One epoch of the first paper's network."""
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    from plain_networks import gather_network

    maps = torch.from_numpy(np.load(file))
    network = gather_network(16, maps.shape[1], 2)
    optimiser = torch.optim.Adam(network.parameters())
    for batch, truth in DataLoader(TensorDataset(maps, torch.rand(len(maps), 2)), 32, shuffle=True):
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(network(batch), truth).backward()
        optimiser.step()


def evaluate(file, count):
    for maps in np.load(file, mmap_mode="r")[:count]:
        print(emcee_fit(np.array(maps), np.random.default_rng(0)).mean(axis=0))


def predict(file):
    """A small network on each map's spectra, which is how one would come as near to the limit."""
    import healpy as hp
    import torch

    rings = (hp.reorder([0 * maps[0], *maps], n2r=True) for maps in np.load(file))
    spectra = np.log([hp.anafast(ring, lmax=47)[1:3, 2:].ravel() for ring in rings])
    network = torch.nn.Sequential(
        torch.nn.Linear(92, 128), torch.nn.SiLU(), torch.nn.Linear(128, 4)
    )
    print(network(torch.as_tensor(spectra).float()).tolist())


def noise(first, second):
    import healpy as hp
    from matplotlib.figure import Figure

    difference = (hp.read_map(first, field=None) - hp.read_map(second, field=None)) / 2
    spectra = hp.anafast(difference)[:3]
    nside = hp.get_nside(difference)
    Path("out").mkdir()
    np.savetxt("out/noise.txt", spectra.T)
    variance = hp.ud_grade(hp.ud_grade(difference**2, nside // 8), nside)
    hp.write_map("out/variance.fits", variance, dtype=np.float32)
    figure = Figure()
    figure.subplots().loglog(spectra.T[2:])
    figure.savefig("out/noise.png")


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(literal_eval, sys.argv[2:]))
