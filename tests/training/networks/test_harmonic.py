import healpy as hp
import numpy as np
import pytest
import torch

from cmbforge.simulations import gaussian_maps
from cmbforge.simulations.conventions import multipoles
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import from_healpy
from cmbforge.simulations.instrument.survey import WHITE_FLOOR, Survey
from cmbforge.simulations.sphere.coupling import synthesis_matrix
from cmbforge.simulations.sphere.masks import cap_mask
from cmbforge.training import build_network
from cmbforge.training.estimator import Design, NeuralEstimator


def adapted(maps, survey=None, **options):
    nside = hp.npix2nside(maps.shape[-1])
    network = build_network("harmonic", nside=nside, channels=maps.shape[1], outputs=2, **options)
    network.adapt(survey or Survey(np.ones(maps.shape[-1], bool)), torch.as_tensor(maps))
    return network


def flat_skies(nside, count, rng, fields=("ee", "bb"), lmax=None):
    spectrum = np.ones((count, (lmax or 3 * nside - 1) + 1))
    return gaussian_maps(nside, **dict.fromkeys(fields, spectrum), rng=rng)


@pytest.mark.parametrize(("nside", "channels"), [(8, 1), (8, 2), (8, 3), (64, 1)])
def test_it_runs_as_built_and_gradients_reach_the_maps(nside, channels):
    maps = torch.randn(2, channels, 12 * nside**2, generator=torch.manual_seed(0)).requires_grad_()
    outputs = build_network("harmonic", nside=nside, channels=channels, outputs=5)(maps)
    outputs.sum().backward()

    assert outputs.shape == (2, 5)
    assert maps.grad.abs().min() > 0


@pytest.mark.parametrize("nside", [8, 32])
def test_full_sky_coefficients_are_those_that_healpy_drew_the_map_from(nside, rng):
    lmax = 2 * nside
    alm = rng.standard_normal((3, hp.Alm.getsize(lmax), 2)) @ [1, 1j]
    alm[:, : lmax + 1] = alm[:, : lmax + 1].real
    alm[:, hp.Alm.getlm(lmax)[0] < 2] = 0
    maps = hp.reorder(hp.alm2map(alm, nside), r2n=True)[None, 1:].astype(np.float32)
    weighting = adapted(flat_skies(nside, 16, rng, lmax=lmax), lmax=lmax).weighting

    found = weighting(torch.as_tensor(maps))[0, 0]
    np.testing.assert_allclose(found, from_healpy(alm[1:]), atol=0.01)


def test_on_a_cut_noisy_sky_the_weighting_is_the_dense_wiener_filter(rng):
    nside, lmax, mask = 4, 11, cap_mask(4, 0.4)
    variance = rng.uniform(1, 3, (2, 192))
    spectra = np.stack([10 / (1 + np.arange(12.0)), np.full(12, 0.1)])
    maps = flat_skies(nside, 5, rng) * mask
    network = adapted(maps, Survey(mask, variance, spectra[None]))

    synthesis = synthesis_matrix(nside, lmax, 2, mask)
    signal = spectra[:, multipoles(lmax)].ravel()
    noise = variance[:, mask].ravel() + WHITE_FLOOR * maps[..., mask].var()
    covariance = (synthesis * signal) @ synthesis.T + np.diag(noise)
    expected = np.linalg.solve(covariance, maps[..., mask].reshape(5, -1).T).T @ synthesis * signal
    found = network.weighting(torch.as_tensor(maps)).reshape(5, -1)
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_a_rotation_of_the_sky_changes_nothing(rng):
    maps = flat_skies(8, 64, rng, ("tt", "ee", "bb"))
    network = adapted(maps)
    ring = hp.reorder(maps[0].astype(float), n2r=True)
    alm = hp.map2alm_lsq(ring, 23, 23, tol=1e-12, maxiter=500)[0]
    turned = hp.alm2map(hp.Rotator(rot=(20, 50, 70)).rotate_alm(np.array(alm)), 8)
    pair = np.stack([maps[0], hp.reorder(turned, r2n=True), maps[1]]).astype(np.float32)
    first, rotated, other = network(torch.as_tensor(pair)).detach()

    assert (first - rotated).norm() < 0.02 * (first - other).norm()


def test_rounding_in_an_empty_b_mode_is_no_feature(rng):
    maps = flat_skies(8, 64, rng, ("ee",))
    network = adapted(maps)
    rounded = maps * (1 + 1e-6 * rng.standard_normal(maps.shape, dtype=np.float32))

    torch.testing.assert_close(
        network(torch.as_tensor(rounded)), network(torch.as_tensor(maps)), atol=1e-3, rtol=0
    )


@pytest.mark.parametrize("nside", [4, 32])
def test_fields_that_are_always_empty_leave_the_others_readable(nside, rng):
    maps = np.pad(flat_skies(nside, 16, rng, ("tt",)), [(0, 0), (0, 2), (0, 0)])
    outputs = adapted(maps)(torch.as_tensor(maps))

    assert outputs.isfinite().all() and outputs.std(0).min() > 0


def test_a_known_contaminant_of_any_amplitude_changes_nothing(rng):
    template = 3 * flat_skies(4, 1, rng)
    clean = flat_skies(4, 64, rng)
    dirty = clean + rng.random((64, 1, 1), dtype=np.float32) * template
    network = adapted(dirty, Survey(np.ones(192, bool), templates=template))

    torch.testing.assert_close(
        network(torch.as_tensor(dirty)), network(torch.as_tensor(clean)), atol=1e-3, rtol=0
    )


def test_an_adapted_state_loads_into_a_fresh_network(rng):
    mask = cap_mask(4, 0.5)
    maps = flat_skies(4, 32, rng) * mask
    design = Design("harmonic", 4, "QU", 2, {"x": (0, 1)}, options={"weightings": 2})
    trained, fresh = NeuralEstimator(design), NeuralEstimator(design)
    trained.adapt(Survey(mask, spectra=rng.random((9, 2, 12))), maps)
    fresh.restore(trained.state_dict())

    np.testing.assert_array_equal(fresh.estimate(maps), trained.estimate(maps))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("harmonc", {}, "did you mean 'harmonic'"),
        ("harmonic", {"widht": 3}, "did you mean 'width'"),
        ("harmonic", {"width": "wide"}, "cannot be built"),
        ("no.such:Network", {}, "cannot be loaded"),
    ],
)
def test_mistakes_are_named(name, options, message):
    with pytest.raises(InputError, match=message):
        build_network(name, nside=4, channels=1, outputs=1, **options)
