import pickle

import healpy as hp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.simulations.conventions import multipoles
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import draw_coefficients, from_healpy, to_healpy
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.sphere.coupling import synthesis_matrix
from cmbforge.simulations.sphere.masks import cap_mask
from cmbforge.simulations.sphere.transform import synthesise
from cmbforge.simulations.weighting import system
from cmbforge.simulations.weighting.folded import FoldedSky
from cmbforge.simulations.weighting.ring_by_ring import RingByRing
from cmbforge.simulations.weighting.wiener import WienerFilter


def distance(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@given(
    kind=st.sampled_from([FoldedSky, RingByRing]),
    nside=st.sampled_from([1, 2, 8, 16]),
    fields=st.sampled_from([1, 2, 3]),
    reach=st.floats(0.3, 1),
    fsky=st.floats(0.2, 1),
    seed=st.integers(0, 99),
)
def test_a_kept_sky_couples_modes_as_healpy_does(kind, nside, fields, reach, fsky, seed):
    rng, lmax = np.random.default_rng(seed), max(2, int(reach * (3 * nside - 1)))
    mask = cap_mask(nside, fsky)[:: rng.choice([1, -1])] & (rng.random(12 * nside**2) < 0.9)
    weights = mask * rng.uniform(1, 2, (2, fields, mask.size))
    modes = rng.standard_normal((2, fields, (lmax + 1) ** 2), np.float32)

    def by_healpy(own, own_weights):
        rows = {1: [0], 2: [1, 2], 3: [0, 1, 2]}[fields]
        alm, padded = np.zeros((3, hp.Alm.getsize(lmax)), complex), np.zeros((3, mask.size))
        alm[rows], padded[rows] = to_healpy(own), hp.reorder(own_weights, n2r=True)
        maps = hp.alm2map(alm, nside) * padded
        back = hp.map2alm(maps, lmax, iter=0) * mask.size / (4 * np.pi)
        return hp.reorder(maps, r2n=True)[rows], from_healpy(back)[rows]

    maps, expected = map(
        np.concatenate, zip(*map(by_healpy, modes, weights, strict=True), strict=True)
    )
    sky = kind(mask, lmax, fields)
    arranged = sky.arrange(np.concatenate(weights))
    coupled = sky.unpack(sky.couple(sky.pack(np.concatenate(modes)[None]), arranged))
    assert distance(coupled[0], expected) < 2e-5
    assert distance(sky.unpack(sky.project(maps[None].astype(np.float32)))[0], expected) < 2e-5


def problem(rng, channels, nside=4):
    """TQU in channels with beams of their own, uneven noise, 1/f noise and holes."""
    ell, cells = np.arange(3 * nside), 12 * nside**2
    sky = np.array([[30, 2, 0], [2, 1, 0], [0, 0, 0.03]]) / (ell[:, None, None] + 1)
    beams = np.exp(-np.outer(ell**2, 0.003 * np.arange(1, channels + 1)))
    covariance = np.einsum("lc,ld,lfg->lcfdg", beams, beams, sky).reshape(
        len(ell), 3 * channels, -1
    )
    covariance += 0.01 * np.eye(3 * channels) / (ell[:, None, None] + 1) ** 2
    mask = cap_mask(nside, 0.7) & (rng.random(cells) < 0.9)
    weights = mask * rng.uniform(5, 20, (3 * channels, cells))
    modes = draw_coefficients(np.stack([covariance] * 20), rng=rng)
    maps = synthesise(modes.reshape(-1, 3, len(ell) ** 2), nside).reshape(20, -1, cells)
    maps += rng.standard_normal(maps.shape) / np.sqrt(weights.clip(1))
    return weights, covariance, maps


def by_matrices(weights, covariance, maps, nside=4):
    rows, lmax = len(weights), len(covariance) - 1
    synthesis = np.kron(np.eye(rows // 3), synthesis_matrix(nside, lmax, 3, None))
    kept, modes = weights.ravel() > 0, (lmax + 1) ** 2
    signal = np.einsum("mab,mn->ambn", covariance[multipoles(lmax)], np.eye(modes))
    seen = synthesis[kept] @ signal.reshape(rows * modes, -1)
    total = seen @ synthesis[kept].T + np.diag(1 / weights.ravel()[kept])
    solved = np.linalg.solve(total, maps.reshape(len(maps), -1)[:, kept].T).T @ seen
    return solved.reshape(len(maps), rows, modes)


@pytest.mark.parametrize("tables", [True, False])
@pytest.mark.parametrize("channels", [1, 2])
def test_the_filter_tends_to_the_dense_one(rng, monkeypatch, channels, tables):
    monkeypatch.setattr(system, "LARGEST_TABLE_BYTES", 1e9 * tables)
    weights, covariance, maps = problem(rng, channels)
    maps, expected = maps[:3], by_matrices(weights, covariance, maps[:3])
    wiener = WienerFilter("TQU", weights, covariance)
    assert distance(wiener.converged(maps, 250), expected) < 2e-3
    errors = [
        distance(WienerFilter("TQU", weights, covariance, n)(maps), expected) for n in (5, 100)
    ]
    assert errors[1] < 0.1 < errors[0]


def test_the_filter_is_linear_and_has_its_transpose(rng):
    weights, covariance, maps = problem(rng, 1)
    wiener = WienerFilter("TQU", weights, covariance)
    filtered = wiener(maps)
    assert distance(wiener(maps[:1] + 3 * maps[1:2]), filtered[:1] + 3 * filtered[1:2]) < 1e-3
    probe = rng.standard_normal(filtered.shape) * (multipoles(11) >= 2)
    products = np.sum(probe * filtered, axis=(1, 2))
    assert distance(np.sum(wiener.transposed(probe) * maps, axis=(1, 2)), products) < 1e-3
    assert np.array_equal(pickle.loads(pickle.dumps(wiener))(maps), filtered)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch_filters_as_numpy_does(rng, device):
    weights, covariance, maps = problem(rng, 2)
    wiener = WienerFilter("TQU", weights, covariance, 10)
    found = wiener(torch.as_tensor(maps, device=device), torch)
    assert distance(found.cpu().numpy(), wiener(maps)) < 1e-3


def test_e_does_not_leak_into_b_on_a_patch(rng):
    nside, lmax = 16, 47
    spectra = np.outer([1, 1e-3], np.arange(lmax + 1) >= 2)
    mask, variance = cap_mask(nside, 0.3), 1e-3 * 12 * nside**2 / (4 * np.pi)
    wiener = Survey(mask, variance, spectra[None]).filter("QU")
    modes = rng.standard_normal((8, 2, (lmax + 1) ** 2)) * np.sqrt(spectra)[:, multipoles(lmax)]
    of_e, of_b = (wiener(synthesise(modes * only, nside))[:, 1] for only in np.eye(2)[..., None])
    assert np.sum(of_e**2) < 0.1 * np.sum(of_b**2)


def test_empty_maps_stay_empty_and_bad_models_are_refused(rng):
    weights, covariance, maps = problem(rng, 1)
    assert not WienerFilter("TQU", weights, covariance).converged(0 * maps, 3).any()
    assert not WienerFilter("TQU", weights, 0 * covariance)(maps).any()
    with pytest.raises(InputError, match="do not go with"):
        WienerFilter("TQU", weights, covariance[:, :2, :2])
    with pytest.raises(InputError, match="unusable"):
        WienerFilter("TQU", 0 * weights, covariance)


@given(seed=st.integers(0, 99))
def test_very_uneven_noise_leaves_the_filter_linear(seed):
    rng, spectra = np.random.default_rng(seed), np.outer([1, 1e-3], 1 / np.arange(1, 13) ** 2)
    variance = 1e-3 * np.exp(2 * rng.standard_normal(192))
    modes = rng.standard_normal((2, 2, 144)) * np.sqrt(spectra)[:, multipoles(11)]
    maps = synthesise(modes, 4) + np.sqrt(variance) * rng.standard_normal((2, 2, 192))
    wiener = Survey(cap_mask(4, 0.7), variance, spectra[None]).filter("QU", steps=60)
    assert distance(wiener(3 * maps[:1])[:, 1] / 3, wiener(maps)[:1, 1]) < 2e-3
