import healpy as hp
import numpy as np
import pytest

from cmbforge.analysis.provenance.shared_skies import find_skies, follows, grouping
from cmbforge.analysis.provenance.sketches import Sketcher, SketchWhitening
from cmbforge.simulations import gaussian_maps

NSIDE, COUNT = 8, 1800
ROWS = np.arange(COUNT)
ELL = np.arange(3 * NSIDE)
MASK = np.abs(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2), nest=True)[2]) > 0.3


@pytest.fixture(scope="module")
def skies():
    """With a red spectrum and an rms of 1."""
    spectra = np.tile((ELL > 1) / (ELL + 1) ** 2, (COUNT, 1))
    maps = gaussian_maps(NSIDE, tt=spectra, rng=np.random.default_rng(0))
    return maps / maps.std()


def sketch(maps):
    return Sketcher.of("T", MASK)((maps * MASK).astype(np.float32))


def assert_finds(truth, maps, values, columns=()):
    order = np.random.default_rng(0).permutation(len(maps))
    sketches, values, truth = sketch(maps[order]), values[order], truth[order]
    directions = SketchWhitening.fit(sketches)(sketches)
    columns = [column[order] for column in columns]
    found = find_skies(directions, values[:, None], np.arange(len(maps)), columns)
    assert len(set(found)) == len(set(truth)) == grouping(np.c_[found, truth]).max() + 1
    assert not follows(sketches, values, found)


def observe(maps, amplitudes, noise, rng):
    return np.sqrt(amplitudes)[:, None, None] * maps + noise * rng.standard_normal(maps.shape)


@pytest.mark.parametrize("noise", [0, 1, 5])
@pytest.mark.parametrize("draws", [1, 3, 60])
def test_one_sky_under_several_draws_of_noise(skies, rng, draws, noise):
    truth = ROWS // draws
    values = rng.uniform(0.5, 1.5, COUNT)[truth]
    assert_finds(truth, observe(skies[truth], values, noise, rng), values)


@pytest.mark.parametrize(
    "truth", [ROWS % 6, ROWS // 30, ROWS // 2, ROWS.clip(100), np.where(ROWS == 7, 1500, ROWS)]
)
def test_one_seed_at_several_values(skies, rng, truth):
    values = rng.uniform(0.5, 1.5, COUNT)
    assert_finds(truth, observe(skies[truth], values, 0.2, rng), values)


def test_a_column_of_seeds_shows_skies_under_heavy_noise(skies, rng):
    truth, values = ROWS // 30, rng.uniform(0.5, 1.5, COUNT)
    noise = 4 * rng.standard_normal((COUNT, 1, 768)) + rng.standard_normal((30, 1, 768))[ROWS % 30]
    maps = observe(skies[truth], values, 0, rng) + noise
    assert_finds(truth, maps, values, [ROWS % 7, truth, ROWS % 30])


@pytest.mark.parametrize("draws", [1, 45])
def test_the_skies_at_one_point_of_a_grid_stay_apart(skies, rng, draws):
    truth = ROWS // draws
    values = np.linspace(0.5, 1.5, 20)[truth % 20]
    assert_finds(truth, observe(skies[truth], values, 0.2, rng), values)


@pytest.mark.parametrize("draws", [1, 30])
@pytest.mark.parametrize("variation", [0, 0.5])
def test_what_all_maps_have_in_common_joins_none(skies, rng, variation, draws):
    truth, values = ROWS // draws, rng.uniform(0.5, 1.5, COUNT)
    strengths = 30 * (1 + variation * rng.uniform(-1, 1, (COUNT, 2)))
    common = (strengths @ skies[-2:, 0] ** 2)[:, None] + 5 * rng.standard_normal(768)
    assert_finds(truth, observe(skies[truth], values, 0, rng) + common, values)


def test_skies_of_few_modes_are_not_taken_for_one(rng):
    peaks = rng.uniform(2, 20, COUNT)
    maps = gaussian_maps(NSIDE, tt=np.exp(-((ELL - peaks[:, None]) ** 2) / 2), rng=rng)
    assert_finds(ROWS, maps, peaks)


@pytest.mark.parametrize("count", [30, COUNT])
def test_a_fixed_seed_follows_the_parameter(skies, rng, count):
    values = rng.uniform(0.5, 1.5, count)
    maps = observe(skies[np.zeros(count, int)], values, 0.2, rng)
    assert follows(sketch(maps), values, np.arange(count))
