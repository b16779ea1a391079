import healpy as hp
import numpy as np
import pytest

from cmbforge.platform.files.maps import MapOptions, read_hits, read_inverse_variance, read_variance
from cmbforge.simulations.errors import InputError

NSIDE = 16
CELLS = 12 * NSIDE**2


def test_a_degraded_variance_is_that_of_degraded_noise(rng, save):
    variance = rng.uniform(1, 9, CELLS)
    columns = [np.zeros(CELLS), variance * 1e-12]
    path = save(columns, column_names=["I_STOKES", "II_COV"], column_units=["K", "(K_CMB)^2"])
    noise = np.sqrt(variance) * rng.standard_normal((2000, CELLS))
    scatter = noise.reshape(2000, 48, -1).mean(axis=-1).var(axis=0)
    np.testing.assert_allclose(read_variance(path, 2, "T")[0], scatter, rtol=0.12)


def test_a_variance_may_be_unknown_only_under_the_mask(save):
    kept = np.arange(CELLS) >= 7
    path = save(np.where(kept, 4.0, hp.UNSEEN), column_units="uK^2")
    with pytest.raises(InputError, match="in 7 kept pixels"):
        read_variance(path, NSIDE, "T")
    np.testing.assert_array_equal(read_variance(path, NSIDE, "T", mask=kept), 4)


@pytest.mark.parametrize("unit", [None, "K", "K^2"])
@pytest.mark.parametrize(
    ("name", "stated", "key"),
    [
        *[("II", text, "inverse_variance_map") for text in ("1/K^2", "K^-2", "(K_CMB)**(-2)")],
        *[(name, None, "inverse_variance_map") for name in ("IVAR", "II_INVCOV", "WEIGHT")],
        *[("T", text, "inverse_variance_map") for text in ("inverse uK^2", "per uK2", "uK^-1")],
        ("T", "counts", "hits"),
        ("N_OBS", None, "hits"),
        ("HITS", None, "hits"),
    ],
)
def test_weights_given_as_variances_are_sent_to_their_own_key(save, name, stated, key, unit):
    path = save(np.ones(CELLS), column_names=[name], column_units=stated)
    with pytest.raises(InputError, match=f"`{key}`"):
        read_variance(path, NSIDE, "T", MapOptions(unit))


def test_variances_given_as_weights_are_sent_back(save):
    for keywords in ({"column_units": "K^2"}, {"column_names": ["II_COV"]}):
        path = save(np.ones(CELLS), **keywords)
        with pytest.raises(InputError, match="`variance_map`"):
            read_inverse_variance(path, NSIDE, "T")
        with pytest.raises(InputError, match="`variance_map`"):
            read_hits(path, NSIDE)


@pytest.mark.parametrize(
    "names", ["II IQ QQ UU", "I_IVAR HITS Q_IVAR U_IVAR", "WEIGHT_I QU WEIGHT_Q WEIGHT_U"]
)
@pytest.mark.parametrize(("stated", "unit"), [("1/mK^2", None), ("mK-2", "mK"), (None, "1/mK2")])
def test_inverse_variances_add(rng, save, names, stated, unit):
    weights = rng.uniform(1, 9, (4, CELLS)) * (np.arange(CELLS) % 5 > 0)
    path = save(weights * 1e6, column_names=names.split(), column_units=stated)
    expected = 1 / hp.ud_grade(weights[[0, 2, 3]], 4, order_in="NESTED", power=-2)
    read = read_inverse_variance(path, 4, "TQU", MapOptions(unit))
    np.testing.assert_allclose(read, expected, rtol=1e-5)


def test_a_column_of_standard_deviations_is_squared(save):
    path = save(np.outer([7, 8, 3], np.ones(CELLS)), column_names=["I_ML", "I_MEAN", "I_RMS"])
    for options in (MapOptions(), MapOptions(columns=("I_RMS",))):
        np.testing.assert_allclose(read_variance(path, NSIDE, "T", options), 9)
    with pytest.raises(InputError, match="named as an rms"):
        read_variance(path, NSIDE, "T", MapOptions("uK^2"))


def test_hits_are_relative_and_may_be_zero_only_under_the_mask(rng, save):
    hits = rng.integers(1, 99, CELLS) * (np.arange(CELLS) >= 32)
    path = save([-hits, hits], column_names=["TEMPERATURE", "N_OBS"], column_units=["mK", "counts"])
    with pytest.raises(InputError, match="in 2 kept pixels"):
        read_hits(path, 4)
    summed = hits.reshape(-1, 16).sum(axis=1)[2:]
    read = read_hits(path, 4, mask=np.arange(192) >= 2)
    np.testing.assert_allclose(read, np.r_[[summed.min()] * 2, summed] / summed.mean(), rtol=1e-6)


def test_weights_with_no_unit_are_not_taken_for_variances(save):
    path = save(np.full(CELLS, 1e10), column_units=None)
    for options in (MapOptions(), MapOptions("K^2")):
        with pytest.raises(InputError, match="`inverse_variance_map`"):
            read_variance(path, NSIDE, "T", options)
    read = read_inverse_variance(path, NSIDE, "T", MapOptions("1/K^2"))
    np.testing.assert_allclose(read, 100, rtol=1e-6)
    with pytest.raises(InputError, match="`variance_map`"):
        read_inverse_variance(save(np.full(CELLS, 1e-10), column_units="K^-2"), NSIDE, "T")


@pytest.mark.parametrize(
    ("read", "name", "stated", "squared"),
    [
        (read_variance, "TEMPERATURE", "uK", "uK^2"),
        (read_variance, "SIGMA2", "uK", "uK^2"),
        (read_inverse_variance, "INV_SIGMA", "1/uK", "uK^-2"),
        (read_inverse_variance, "TEMPERATURE", "uK", "1/uK²"),
    ],
)
def test_what_may_be_an_rms_is_not_taken_for_its_square(save, read, name, stated, squared):
    path = save(np.ones(CELLS), column_names=[name], column_units=stated)
    with pytest.raises(InputError, match="square root"):
        read(path, NSIDE, "T")
    np.testing.assert_allclose(read(path, NSIDE, "T", MapOptions(squared)), 1)


@pytest.mark.parametrize(("name", "unit"), [("II_COV", "uK"), ("II", "uK"), ("SIGMA2", "uK^2")])
def test_a_name_or_a_unit_is_enough_to_show_variances(save, name, unit):
    path = save(np.full(CELLS, 4), column_names=[name], column_units=unit)
    np.testing.assert_allclose(read_variance(path, NSIDE, "T"), 4)
