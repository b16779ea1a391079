import healpy
import numpy as np
import pytest
from scipy import stats

from cmbforge.simulations import gaussian_maps
from cmbforge.simulations.errors import InputError

ONES = np.ones((2, 6))


@pytest.mark.parametrize(
    ("names", "fields"), [("tt", 1), ("ee", 2), ("bb", 2), ("ee bb", 2), ("tt bb", 3)]
)
def test_the_spectra_choose_the_fields(rng, names, fields):
    maps = gaussian_maps(2, **dict.fromkeys(names.split(), ONES), rng=rng)
    assert (maps.shape, maps.dtype) == ((2, fields, 48), np.float32)
    assert maps.all()


def test_healpy_measures_the_spectra_that_went_in(rng):
    ell = np.arange(13)
    spectra = np.outer([4, 1, 0.25, -1.5], 10 / (ell + 1))
    maps = gaussian_maps(8, *np.repeat(spectra[:, None], 300, axis=1), rng=rng)
    measured = np.mean([healpy.anafast(healpy.reorder(m, n2r=True), lmax=12) for m in maps], 0)
    np.testing.assert_allclose(measured[:4, 2:], spectra[:, 2:], rtol=0.13)
    np.testing.assert_allclose((measured[:4] / spectra)[:, 2:].mean(axis=1), 1, atol=0.03)


def test_each_sky_has_its_own_spectrum_and_is_gaussian(rng):
    power = 10 ** rng.uniform(-20, 10, (5000, 1))
    maps = gaussian_maps(1, power * np.ones(3), rng=rng)
    standardised = maps[:, 0, 5] / np.sqrt(9 * power[:, 0] / (4 * np.pi))
    assert stats.kstest(standardised, "norm").pvalue > 0.01


def test_a_seed_fixes_the_maps():
    first, again, other = (gaussian_maps(2, ONES, rng=np.random.default_rng(s)) for s in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).all()


@pytest.mark.parametrize(
    ("nside", "spectra", "message"),
    [
        (12, {"tt": ONES}, "power of two"),
        (2.0, {"tt": ONES}, "power of two"),
        (2, {}, "no spectrum"),
        (2, {"tt": -ONES}, "negative"),
        (2, {"ee": np.nan * ONES}, "not finite"),
        (2, {"tt": ONES[0]}, "samples, lmax"),
        (2, {"tt": ONES, "ee": ONES[:1]}, "differ in shape"),
        (2, {"tt": ONES, "te": ONES}, "tt and ee"),
        (2, {"tt": ONES, "ee": ONES, "te": -1.01 * ONES}, "too large"),
    ],
)
def test_mistakes_are_named(rng, nside, spectra, message):
    with pytest.raises(InputError, match=message):
        gaussian_maps(nside, **spectra, rng=rng)
