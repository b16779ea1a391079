import numpy as np
import pytest
import torch

from cmbforge.simulations import gaussian_maps
from cmbforge.simulations.conventions import multipoles
from cmbforge.simulations.instrument.survey import WHITE_FLOOR, Survey
from cmbforge.simulations.sphere.coupling import synthesis_matrix
from cmbforge.simulations.sphere.masks import cap_mask
from cmbforge.training.estimator import restore
from cmbforge.training.networks.harmonic.dense import PRECISE_FLOOR, DenseWeighting
from cmbforge.training.networks.harmonic.typical import typical_spectra

NSIDE, LMAX = 8, 23


def peaks(rng, lmax=LMAX):
    return np.exp(-((np.arange(lmax + 1) - rng.uniform(3, 10, (200, 2, 1))) ** 2) / 12) + 1e-5


def skies(spectra, mask, rng):
    maps = gaussian_maps(NSIDE, ee=spectra[:16, 0], bb=spectra[:16, 1], rng=rng)
    return torch.as_tensor(maps * mask)


def adapted(survey, maps, weightings=None, channels=1):
    weighting = DenseWeighting(NSIDE, LMAX, "QU", channels)
    weighting.adapt(survey, maps, weightings)
    return weighting


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("holes", [0, 0.2])
def test_on_a_patch_each_weighting_is_the_wiener_filter_of_the_pixels(noise, holes, rng):
    mask = cap_mask(NSIDE, 0.3) & (rng.random(12 * NSIDE**2) >= holes)
    spectra = peaks(rng)
    maps = skies(spectra, mask, rng)
    found = adapted(Survey(mask, noise, spectra), maps, 3)(maps).flatten(2).numpy()

    synthesis = synthesis_matrix(NSIDE, LMAX, 2, mask)
    kept = maps.numpy()[..., mask].astype(float)
    variance = noise + PRECISE_FLOOR * np.mean(kept**2, axis=(0, 2)).repeat(mask.sum())
    for index, typical in enumerate(typical_spectra(spectra, 3)):
        signal = typical[:, multipoles(LMAX)].ravel()
        covariance = (synthesis * signal) @ synthesis.T + np.diag(variance)
        expected = np.linalg.solve(covariance, kept.reshape(16, -1).T).T @ synthesis * signal
        assert np.std((found[:, index] - expected) / signal**0.5) < 1e-3 * np.std(
            expected / signal**0.5
        )


def test_channels_are_weighted_apart(rng):
    mask, spectra = cap_mask(NSIDE, 0.3), peaks(rng)
    first, second = skies(spectra, mask, rng), skies(spectra, mask, rng)
    maps = torch.cat([first, second], dim=1)
    both = adapted(Survey(mask, 0.1, np.tile(spectra, (1, 2, 1))), maps, 2, channels=2)
    alone = adapted(Survey(mask, 0.1, spectra), second, 2)

    torch.testing.assert_close(both(maps)[:, :, 2:], alone(second), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("fsky", "count"), [(1, 1), (0.9, 4), (0.5, 6), (0.1, 9)])
def test_a_smaller_patch_gets_more_weightings(fsky, count, rng):
    mask, spectra = cap_mask(NSIDE, fsky + 1e-6), peaks(rng)
    mask[np.flatnonzero(mask)[round(fsky * mask.size) :]] = False
    maps = skies(spectra, mask, rng)

    assert adapted(Survey(mask, 0, spectra), maps)(maps).shape[1] == count


def test_spectra_of_one_shape_get_their_mean_alone(rng):
    spectra = rng.uniform(0.5, 1.5, (200, 2, 1)) / (1 + np.arange(LMAX + 1))
    survey = Survey(cap_mask(NSIDE, 0.1), 0, spectra)
    (typical,) = DenseWeighting(NSIDE, LMAX, "QU", 1).typical(survey, spectra, None)

    np.testing.assert_allclose(typical, spectra.mean(axis=0))


def test_a_group_is_weighted_by_its_geometric_mean_and_an_empty_field_stays_empty():
    spectra = np.array([1, 4, 1e4, 9e4])[:, None, None] * [[1, 2], [0, 0]]
    typical = np.sort(typical_spectra(spectra, 2), axis=0)

    np.testing.assert_allclose(typical, [[[2, 4], [0, 0]], [[3e4, 6e4], [0, 0]]], rtol=1e-6)


def test_power_beyond_the_highest_multipole_keeps_the_higher_floor(rng):
    mask, spectra = cap_mask(NSIDE, 0.3), peaks(rng, LMAX + 5)
    maps = skies(spectra, mask, rng)
    weights = adapted(Survey(mask, 0, spectra), maps).cell_weights

    assert weights.max() * maps[..., mask].var() == pytest.approx(1 / WHITE_FLOOR, rel=0.3)


def test_a_state_of_square_blocks_with_no_shared_step_is_applied_as_it_was_saved(rng):
    index, matrices = rng.permutation(18)[:7], rng.standard_normal((2, 25), dtype=np.float32)
    state = {
        "cell_weights": np.ones((2, 48), np.float32),
        "solve.index": index,
        "solve.sizes": np.array([3, 4]),
        "solve.values": matrices,
    }
    weighting = DenseWeighting(2, 2, "QU", 1)
    restore(weighting, {name: torch.as_tensor(array) for name, array in state.items()})
    maps = rng.standard_normal((5, 2, 48), dtype=np.float32)

    projected = maps.reshape(5, -1) @ synthesis_matrix(2, 2, 2, None)
    expected = np.zeros((2, 5, 18))
    for modes, values in [(index[:3], matrices[:, :9]), (index[3:], matrices[:, 9:])]:
        expected[..., modes] = projected[:, modes] @ values.reshape(2, len(modes), -1).mT
    found = weighting(torch.as_tensor(maps)).flatten(2).swapaxes(0, 1)
    np.testing.assert_allclose(found, expected, atol=1e-4)
