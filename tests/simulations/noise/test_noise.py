import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise.coloured import ColouredNoise, knee_spectrum
from cmbforge.simulations.noise.dense import DenseNoise
from cmbforge.simulations.noise.library import NoiseLibrary
from cmbforge.simulations.noise.white import WhiteNoise, cell_sigma, scan_variance
from cmbforge.simulations.sphere.masks import cap_mask


def models(rng):
    root = rng.standard_normal((96, 96))
    return {
        "white": WhiteNoise(rng.uniform(1, 4, (2, 48))),
        "coloured": ColouredNoise(knee_spectrum(np.array([1, 2]), 3, 1, 5), scan_variance(2, 4)),
        "dense": DenseNoise(root @ root.T, 2),
        "singular": DenseNoise(root[:, :9] @ root[:, :9].T, 2),
    }


@pytest.mark.parametrize("name", ["white", "coloured", "dense", "singular"])
def test_draws_have_the_stated_covariance(name, rng):
    noise, mask = models(rng)[name], cap_mask(2, 0.6)
    draws = noise.draw("train", np.arange(20_000), rng=rng)[..., mask].reshape(20_000, -1)
    stated = noise.covariance(mask)
    stated = np.diag(stated) if stated.ndim == 1 else stated

    sigma = np.sqrt(np.diag(stated))
    assert np.abs((np.cov(draws.T) - stated) / np.outer(sigma, sigma)).max() < 0.045


def test_a_matrix_that_is_no_covariance_is_refused():
    with pytest.raises(InputError, match="negative"):
        DenseNoise(np.diag([1.0] * 11 + [-1.0]), 1)
    with pytest.raises(InputError, match="symmetric"):
        DenseNoise(np.triu(np.ones((12, 12))), 1)


def test_a_depth_gives_the_same_spectrum_at_any_nside():
    for nside in (4, 256):
        level = cell_sigma(np.array(27.0), nside) ** 2 * 4 * np.pi / (12 * nside**2)
        assert level == pytest.approx(np.radians(27 / 60) ** 2)


def test_a_scan_is_deepest_at_the_ecliptic_poles():
    variance = scan_variance(64, 4)
    pole = hp.vec2pix(64, *hp.Rotator(coord="EG")([0, 0, 1.0]), nest=True)

    assert variance.max() / variance[pole] == pytest.approx(4, rel=0.01)
    assert np.mean(1 / variance) == pytest.approx(1)


@given(count=st.integers(3, 60))
def test_no_noise_map_is_in_two_splits_and_all_are_used(count):
    library = NoiseLibrary(np.arange(count).reshape(-1, 1, 1))
    used = [np.unique(library.draw(s, np.arange(99), rng=None)) for s in ("train", "val", "test")]
    assert sorted(np.concatenate(used)) == list(range(count))
