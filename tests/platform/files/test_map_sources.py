import re

import healpy as hp
import numpy as np
import pytest
from astropy import units

from cmbforge.platform.files.map_sources import each_source, name_of
from cmbforge.platform.files.maps import MapOptions, count_maps, fields_in, read_maps, read_mask
from cmbforge.simulations.errors import InputError

CELLS = 12 * 4**2
RING = MapOptions(unit="mK", ordering="ring")


@pytest.fixture
def sky(rng):
    return rng.standard_normal((3, CELLS)).astype(np.float32)


@pytest.mark.parametrize(
    "form", [np.asarray, list, tuple, hp.ma, np.ndarray.tolist, lambda sky: sky.astype(">f8")]
)
def test_an_array_in_any_form_is_converted_as_healpy_would(sky, form):
    maps = read_maps(form(sky), "TQU", RING).maps
    np.testing.assert_allclose(maps[0], 1000 * hp.reorder(sky, r2n=True), rtol=1e-6)
    assert (count_maps(form(sky)), fields_in(form(sky))) == (1, "TQU")


@pytest.mark.parametrize("form", [np.asarray, hp.ma, lambda sky: [hp.ma(row) for row in sky]])
def test_unseen_cells_become_nan_and_the_callers_array_stays(sky, form):
    sky[1, 7] = hp.UNSEEN
    before = sky.copy()
    options = MapOptions(unit="K", ordering="nested", polarisation="iau")
    maps = read_maps(form(sky), "TQU", options).maps
    assert np.argwhere(np.isnan(maps)).tolist() == [[0, 1, 7]]
    np.testing.assert_array_equal(sky, before)
    assert sky.flags.writeable


def test_a_mask_hides_the_values_beneath_it(sky):
    masked = [np.ma.array(row, mask=np.arange(CELLS) == 5) for row in sky]
    maps = read_maps(masked, "QU", MapOptions(unit="uK", ordering="nested")).maps
    assert np.argwhere(np.isnan(maps)).tolist() == [[0, 0, 5], [0, 1, 5]]


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (np.ones(CELLS), MapOptions(unit="uK")),
        (np.ones(CELLS), MapOptions(ordering="ring")),
        (np.ones(CELLS + 1), RING),
        (np.ones(12 * 9), RING),
        (np.ones(CELLS, complex), RING),
        (np.ones((5, CELLS)), RING),
        (np.ones((2, CELLS)), RING),
    ],
)
def test_an_array_is_refused_in_the_words_for_its_file(tmp_path, values, options):
    np.save(path := tmp_path / "sky.npy", values)
    with pytest.raises(InputError) as refusal:
        read_maps(path, "T", options)
    words = str(refusal.value).replace(str(path), "the array")
    with pytest.raises(InputError, match=re.escape(words)):
        read_maps(values, "T", options)


def test_maps_of_two_sizes_are_no_array():
    with pytest.raises(InputError, match="one nside"):
        read_maps([np.ones(12), np.ones(48)], "QU", RING)


def test_a_quantity_states_its_unit(sky):
    maps = read_maps(sky * units.mK, "TQU", MapOptions(ordering="nested")).maps
    np.testing.assert_allclose(maps[0], 1000 * sky, rtol=1e-6)
    with pytest.raises(InputError, match="says K"):
        read_maps(list(sky * units.K), "TQU", RING)
    with pytest.raises(InputError, match="differ in their units"):
        read_maps([sky[1] * units.K, sky[2] * units.mK], "QU", RING)


def test_a_mask_may_be_an_array():
    kept = np.arange(CELLS) < 100
    mask = read_mask(kept, 4, MapOptions(ordering="ring"))
    np.testing.assert_array_equal(mask, hp.reorder(kept.astype(float), r2n=True) > 0)


def test_only_a_list_of_single_maps_is_one_source(sky):
    def names(sources):
        return [name_of(source) for source in each_source(sources)]

    assert names(sky) == names(list(sky)) == ["the array"]
    assert names([sky, list(sky)]) == names([sky[0], sky[0, :48]]) == ["array 1", "array 2"]
    assert names(iter(["./a.fits", sky])) == ["./a.fits", "array 2"]
    assert names("a.fits") == names(np.array(["a.fits"])) == ["a.fits"]
