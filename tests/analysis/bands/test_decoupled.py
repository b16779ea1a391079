import os
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.analysis.bands.decoupled import DecoupledBands
from cmbforge.analysis.bands.model import whitening
from cmbforge.analysis.bands.quadratic import Quadratic, band_edges
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.observing import Channel
from cmbforge.simulations.skies import GaussianSky

MIXING = np.array([[1, 0.3, 0], [0.3, 0.4, 0], [0, 0, 0.2]])


@dataclass(frozen=True)
class Flat(GaussianSky):
    """It has the same mean in a band whatever the weights, which differ between methods."""

    lmax: int

    def spectra(self, parameters):
        shape = np.multiply.outer(np.arange(self.lmax + 1) >= 2, MIXING)
        return np.multiply.outer(parameters["amplitude"], shape)


def height(nside):
    return np.abs(hp.pix2vec(nside, np.arange(12 * nside**2), nest=True)[2])


@given(st.integers(0, 300), st.integers(1, 1300))
def test_the_bands_tile_the_multipoles(start, count):
    edges = band_edges(range(start, start + count))
    assert (edges[0], edges[-1]) == (start, start + count)
    assert 0 < np.diff(edges).min() <= np.diff(edges).max() <= max(4, edges[-1] / 16)
    assert len(edges) < 50


def test_whitening_is_the_inverse_cholesky_factor(rng):
    roots = rng.standard_normal((5, 3, 6))
    means = roots @ roots.mT
    assert whitening(means) == pytest.approx(np.linalg.inv(np.linalg.cholesky(means)))


def test_the_windows_give_the_mean_that_the_pixel_covariance_does(experiment, brute_force, rng):
    simulator = experiment("TQU", sigmas=(1, 0.5), mask=height(4) > 0.3, remove_dipole=True)
    quadratic = Quadratic(GaussianModel(simulator), np.array([2, 5, 10]))
    dense, mask = brute_force(simulator), simulator.instrument.mask
    spectra = simulator.sky.spectra({"amplitude": np.ones(1)})[0]
    roots = np.linalg.cholesky(spectra[dense.ell] + 1e-30 * np.eye(3))
    columns = np.einsum("cfm,mfg->gmc", dense.response, roots).reshape(-1, len(dense.basis))
    maps = np.zeros((len(columns), 6, len(mask)), np.float32)
    maps[..., mask] = (columns @ dense.basis @ dense.basis.T).reshape(len(maps), 6, -1)

    windows = quadratic.windows(np.tile([0, 1], 200), rng=rng)
    mean = np.einsum("bfglij,lij->bfg", windows, spectra).reshape(200, 2, 3, 3).mean(axis=0)
    assert mean == pytest.approx(quadratic(maps).sum(axis=0), rel=0.03, abs=0.01)


def test_a_spectrum_outside_the_prior_is_measured_with_true_error_bars(experiment):
    simulator = experiment("QU", nside=8, lmax=23, sigmas=(0.5,), mask=height(8) > 0.3)
    bands = DecoupledBands(simulator, [2, 6, 12, 18])
    usual = replace(simulator, priors=experiment(bounds={"amplitude": (1, 1.0001)}).priors)
    scatter = bands(usual.simulate(1, "test", range(400)).maps).std(axis=0)
    assert scatter == pytest.approx(bands.sigma, rel=0.2)

    other = replace(simulator, priors=experiment(bounds={"tilt": (0.3, 0.3001)}).priors)
    found = bands(other.simulate(2, "test", range(400)).maps)
    expected = bands.expected(other.sky.spectra({"tilt": np.array([0.3])})[0])
    assert (np.abs(found.mean(axis=0) - expected) < 0.25 * found.std(axis=0)).all()
    assert bands.windows[:, 0, 0, 6:12, 0, 0].sum(axis=1) == pytest.approx([0, 1, 0], abs=1e-9)
    with pytest.raises(InputError, match="shaped"):
        bands(np.zeros((1, 1, 768)))
    with pytest.raises(InputError, match="rise"):
        DecoupledBands(simulator, [2, 30])


@pytest.mark.skipif("CMBFORGE_NAMASTER_PYTHON" not in os.environ, reason="NaMaster is absent")
def test_the_band_powers_are_namasters(experiment, tmp_path, rng):
    nside, lmax, edges = 16, 39, np.array([2, 8, 16, 24, 32, 40])
    mask, beam = height(nside) > 0.2, hp.gauss_beam(0.08, lmax)
    simulator = experiment("TQU", nside=nside, lmax=lmax, mask=mask, sky=Flat(lmax))
    noise = experiment("TQU", nside=nside, sigmas=(0.5,)).instrument.channels[0].noise
    instrument = replace(simulator.instrument, channels=(Channel(np.tile(beam, (3, 1)), noise),))
    bands = DecoupledBands(replace(simulator, instrument=instrument), edges)

    ell, order = hp.Alm.getlm(lmax)
    white = rng.standard_normal((60, 3, len(ell), 2)) @ [1, 1j]
    white = np.where(order == 0, white.real, white / np.sqrt(2)) * beam[ell] * (ell >= 2)
    maps = np.array([hp.alm2map(a, nside) for a in np.linalg.cholesky(1.3 * MIXING) @ white])
    maps += 0.5 * rng.standard_normal(maps.shape)
    files = tmp_path / "maps.npz", tmp_path / "bands.npy"
    ring, level = hp.reorder(1.0 * mask, n2r=True), 0.5**2 * hp.nside2pixarea(nside)
    np.savez(files[0], maps=maps, mask=ring, beam=beam, edges=edges, noise=level)
    script = Path(__file__).with_name("namaster_bands.py")
    subprocess.run([os.environ["CMBFORGE_NAMASTER_PYTHON"], "-I", script, *files], check=True)

    pairs = np.triu_indices(3)  # TT, TE, TB, EE, EB and BB: NaMaster has BE as well
    theirs = np.load(files[1])[:, [0, 1, 2, 3, 4, 6]].mT
    ours = bands(maps[..., hp.nest2ring(nside, np.arange(len(mask)))] * mask)[..., *pairs]
    scatter = theirs.std(axis=0)
    assert (np.abs((ours - theirs).mean(axis=0)) < 0.2 * scatter).all()
    assert np.mean((ours - theirs).std(axis=0) / scatter) < 0.5  # 1.4 if they were unrelated
    assert np.mean(ours.std(axis=0) / scatter) < 1
    assert ours.mean(axis=(0, 1)) == pytest.approx(1.3 * MIXING[pairs], abs=0.03)
