"""A small sky with a TE correlation, and the likelihood of its maps written out in full."""

from dataclasses import dataclass

import healpy as hp
import numpy as np
import pytest
from scipy.linalg import block_diag, null_space
from scipy.stats import multivariate_normal

from cmbforge.simulations.conventions import HARMONIC_FIELDS
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.noise.white import WhiteNoise
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import GaussianSky


@dataclass(frozen=True)
class PowerLaw(GaussianSky):
    fields: str
    lmax: int

    def spectra(self, parameters):
        one = np.ones_like(next(iter(parameters.values())))
        amplitude, tilt, b = (parameters.get(name, one) for name in ("amplitude", "tilt", "b"))
        ell = np.arange(self.lmax + 1)
        shape = amplitude[:, None] * (np.maximum(ell, 1) / 5) ** -tilt[:, None] * (ell >= 2)
        mixing = np.array([[1, 0.35, 0], [0.35, 0.25, 0], [0, 0, 0.1]]) * one[:, None, None]
        mixing[:, 2, 2] *= b
        kept = np.array(["TEB".index(field) for field in HARMONIC_FIELDS[self.fields]])
        return shape[..., None, None] * mixing[:, None, kept[:, None], kept]


def build(
    fields="T", *, bounds=None, nside=4, lmax=9, sigmas=(0,), noises=(), mask=None, sky=None, **last
):
    """A channel for each white noise level, each with a wider beam than the one before."""
    cells = 12 * nside**2
    channels = []
    for number, sigma in enumerate(sigmas):
        white = (WhiteNoise(np.full((len(fields), cells), sigma**2.0)),) if sigma else ()
        beam = np.tile(hp.gauss_beam(0.2 * number, lmax), (len(fields), 1))
        channels.append(Channel(beam, (*white, *noises)))
    preparation = Preparation(fields, np.ones(cells, bool) if mask is None else mask, **last)
    return Simulator(
        Priors(bounds or {"amplitude": (0.5, 1.5)}),
        sky or PowerLaw(fields, lmax),
        Instrument(tuple(channels), preparation),
    )


class BruteForce:
    """The normal density of the kept cells, from healpy's harmonics and scipy."""

    def __init__(self, simulator, noise=None):
        self.simulator, instrument = simulator, simulator.instrument
        mask, fields = instrument.mask, instrument.fields
        harmonics, self.ell = self._harmonics(instrument.nside, instrument.lmax)
        kept = ["TQU".index(field) for field in fields]
        harmonics = harmonics[kept][:, mask][:, :, kept].reshape(-1, len(kept), len(self.ell))
        self.response = np.vstack(
            [harmonics * c.transfer[:, self.ell] for c in instrument.channels]
        )
        if noise is None:
            white = [instrument.noise_sketch(c)[0][:, mask].ravel() for c in instrument.channels]
            noise = np.diag(np.concatenate(white))
        self.noise = noise
        self.basis = np.eye(len(noise))
        if instrument.preparation.remove_dipole:
            vectors = hp.pix2vec(instrument.nside, np.flatnonzero(mask), nest=True)
            free = null_space(np.vstack([np.ones(mask.sum()), *vectors]))
            each = [free if field == "T" else np.eye(mask.sum()) for field in fields]
            self.basis = block_diag(*each * len(instrument.channels))

    @staticmethod
    def _harmonics(nside, lmax):
        columns, multipoles = [], []
        for index, (ell, m) in enumerate(zip(*hp.Alm.getlm(lmax), strict=True)):
            for value in [0.5**0.5, 0.5**0.5 * 1j] if m else [1]:
                alm = np.zeros((3, 3, hp.Alm.getsize(lmax)), complex)
                alm[range(3), range(3), index] = value
                columns.append([hp.alm2map(one, nside) for one in alm])
                multipoles.append(ell)
        ring = hp.nest2ring(nside, np.arange(12 * nside**2))
        return np.array(columns)[..., ring].transpose(2, 3, 1, 0), np.array(multipoles)

    def covariance(self, point):
        simulator = self.simulator
        spectra = simulator.sky.spectra(simulator.priors.named(np.array([point])))[0, self.ell]
        signal = np.einsum("afm,mfg,bgm->ab", self.response, spectra, self.response, optimize=True)
        return self.basis.T @ (signal + self.noise) @ self.basis

    def log_likelihood(self, maps, points):
        values = maps[..., self.simulator.instrument.mask].reshape(len(maps), -1) @ self.basis
        densities = [multivariate_normal(cov=self.covariance(point)) for point in points]
        return np.column_stack([density.logpdf(values) for density in densities])

    def information(self):
        centre = self.simulator.priors.centre
        precision = np.linalg.inv(self.covariance(centre))
        change = [
            precision @ (self.covariance(centre + step) - self.covariance(centre - step)) / 2e-3
            for step in 1e-3 * np.eye(len(centre))
        ]
        return np.einsum("aij,bji->ab", change, change) / 2

    def fisher_sigma(self):
        return np.sqrt(np.linalg.inv(self.information()).diagonal())


@pytest.fixture(scope="session")
def experiment():
    return build


@pytest.fixture(scope="session")
def brute_force():
    return BruteForce
