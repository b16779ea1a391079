import gzip
from dataclasses import replace

import healpy as hp
import numpy as np
import pytest
from astropy import units
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.platform.files.maps import (
    MapOptions,
    fields_in,
    read_map_batches,
    read_maps,
    read_mask,
)
from cmbforge.platform.files.noise_files import read_covariance
from cmbforge.platform.files.writing import write_map
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import cross_spectra
from cmbforge.simulations.least_squares import analyse

NSIDE = 16
CELLS = 12 * NSIDE**2
BARE = MapOptions(unit="uK", ordering="nested")
WMAP = "wmap/wmap_band_iqumap_r9_7yr_W_v4_udgraded32"


@pytest.fixture
def sky(rng):
    return 50 * rng.standard_normal((3, CELLS))


def assert_reads_as(path, sky, fields="TQU", **options):
    maps = read_maps(path, fields, MapOptions(**options)).maps
    assert maps.dtype == np.float32
    np.testing.assert_allclose(maps, np.reshape(sky, (1, len(fields), -1)), rtol=1e-5)


@pytest.mark.parametrize("nest", [True, False])
@pytest.mark.parametrize("name", ["map.fits", "map.fits.gz"])
@pytest.mark.parametrize(("dtype", "long_rows"), [(np.float32, True), (np.float64, False)])
def test_every_layout_gives_one_sky(sky, save, nest, name, dtype, long_rows):
    stored = sky if nest else hp.reorder(sky, n2r=True)
    assert_reads_as(save(stored, name, nest=nest, dtype=dtype, fits_IDL=long_rows), sky)


@pytest.mark.parametrize("name", ["map.fits", "map.fits.gz"])
@pytest.mark.parametrize(
    "layout", [{}, {"dtype": np.float64, "fits_IDL": False}, {"dtype": np.int16}]
)
def test_files_with_one_header_keep_their_own_values(rng, save, name, layout):
    skies = rng.integers(-99, 99, (3, 3, CELLS)).astype(float)
    paths = [
        save(hp.reorder(s, n2r=True), f"{n}{name}", nest=False, **layout)
        for n, s in enumerate(skies)
    ]
    for path, sky in zip(paths, skies, strict=True):
        assert_reads_as(path, sky)
    assert_reads_as(save(skies[0], name, **layout), skies[0])
    assert_reads_as(save(skies[0], name, column_units="mK", **layout), 1000 * skies[0])
    paths[2].write_bytes(paths[2].read_bytes()[:-4000])
    with pytest.raises(InputError, match=f"2{name} .*truncated"):
        read_maps(paths[2], "TQU")


def test_a_header_is_parsed_once(sky, save, monkeypatch):
    first = save(sky, "first.fits", extra_header=[("SEED", 1)])
    second = save(-sky, "second.fits", extra_header=[("SEED", 22)])
    read_maps(first, "T")
    monkeypatch.setattr(fits, "open", None)
    assert_reads_as(second, -sky)


@pytest.mark.parametrize(
    ("keyword", "values"),
    [
        ("POLCCONV", ["COSMO", "IAU"]),
        ("POL_CONV", ["COSMO", "IAU"]),
        ("COORDSYS", ["G", "E"]),
        ("BAD_DATA", [0.5, 1.0]),
        ("FWHM", [5.0, 6.0]),
        ("BEAMSIZE", [5.0, 6.0]),
    ],
)
def test_files_that_differ_in_one_convention_read_differently(save, keyword, values):
    cards = [[(keyword, value, "arcmin")] for value in values]
    read = [read_maps(save(np.ones((3, CELLS)), extra_header=card), "TQU") for card in cards]
    first, second = ((sky.maps.tobytes(), sky.frame, sky.beam_arcmin) for sky in read)
    assert first != second


def test_a_bad_card_is_named_in_a_header_that_was_parsed_before(sky, save):
    path = save(sky, coord="G")
    path.write_bytes(path.read_bytes().replace(b"= 'G       '", b"= G         "))
    assert fields_in(path) == "TQU"
    with pytest.raises(InputError, match="damaged"):
        read_maps(path, "TQU")


def test_scaled_columns_are_scaled_in_every_file(sky, save):
    for sign in (1, -1):
        path = save(sign * sky)
        fits.setval(path, "TSCAL1", value=2.0, ext=1)
        assert_reads_as(path, 2 * sign * sky[0], "T")


@pytest.mark.parametrize(
    ("unit", "microkelvin"),
    [("K_CMB", 1e6), ("Kcmb", 1e6), ("K", 1e6), ("mK,thermodynamic", 1e3), ("uK", 1), ("muK", 1)],
)
def test_units_in_the_header(sky, save, unit, microkelvin):
    assert_reads_as(save(sky / microkelvin, column_units=unit), sky)


@pytest.mark.parametrize("unit", ["µK", "μK", "uK_CMB", r"$\mu K$"])
def test_units_given_by_the_user(sky, save, unit):
    assert_reads_as(save(sky, column_units=None), sky, unit=unit)
    assert_reads_as(save(sky), sky, unit=unit)


@pytest.mark.parametrize("unit", ["uK_RJ", "MJy/sr", "Jy sr-1"])
def test_brightness_units_need_a_frequency_and_then_match_astropy(sky, save, unit):
    path = save(sky, column_units=unit)
    with pytest.raises(InputError, match="--frequency-ghz"):
        read_maps(path, "T")
    frequency = 143 * units.GHz
    if unit == "uK_RJ":
        intensity = units.uK.to("MJy/sr", 1, units.brightness_temperature(frequency))
    else:
        intensity = units.Unit(unit).to("MJy/sr")
    equivalence = units.thermodynamic_temperature(frequency, 2.7255 * units.K)
    factor = units.Unit("MJy/sr").to("uK", intensity, equivalence)
    assert_reads_as(path, sky * factor, frequency_ghz=143)


@pytest.mark.parametrize(
    ("keywords", "options", "message"),
    [
        ({"column_units": None}, {}, "does not state its unit; give --unit"),
        ({"column_units": "adu"}, {}, "unknown unit 'adu'"),
        ({"column_units": "K^2"}, {"unit": "K"}, "holds variances"),
        ({"column_units": "counts"}, {"unit": "K"}, "holds hit counts"),
        ({"column_units": "Jy/beam"}, {"unit": "K"}, "cannot be converted"),
        ({"extra_header": [("POLCCONV", "COSMO")]}, {"polarisation": "iau"}, "says COSMO, but"),
        ({}, {"columns": ("I_ML",)}, "no column I_ML"),
        ({}, {"columns": (0,)}, "numbers from 1"),
        ({}, {"columns": (1, 2)}, "makes the T column TEMPERATURE .* its Q"),
        ({"column_units": "mK on the sky"}, {"unit": "K"}, "says mK on the sky, but --unit"),
        ({}, {"unit": "mK"}, "says uK, but --unit .* says mK"),
        ({}, {"unit": "parsec"}, "'parsec' is unknown"),
        ({}, {"ordering": "ring"}, "says NESTED, but --ordering"),
        ({"coord": "E"}, {"frame": "galactic"}, "says E, but --frame"),
        ({"extra_header": [("POLCCONV", "left")]}, {}, "POLCCONV"),
        ({"extra_header": [("FWHM", 1.0, "[deg]")]}, {"beam_arcmin": 5}, "says 60′"),
    ],
)
def test_missing_or_contradicted_facts_are_named(sky, save, keywords, options, message):
    with pytest.raises(InputError, match=message):
        read_maps(save(sky, **keywords), "TQU", MapOptions(**options))


def test_a_beam_card_with_no_unit_is_not_guessed(sky, save):
    assert read_maps(save(sky, extra_header=[("FWHM", 5.0)]), "T").beam_arcmin is None


def test_iau_polarisation_is_flipped(sky, save):
    path = save(sky * [[1], [1], [-1]], extra_header=[("POLCCONV", "IAU")])
    assert_reads_as(path, sky)
    assert_reads_as(path, sky[0], "T")


@pytest.mark.parametrize("name", ["I_STOKES", "temperature", "T", "i_Stokes", "my_cmb"])
def test_the_right_column_among_masks_and_hits(sky, save, name):
    assert_reads_as(save(sky, column_names=["TMASK", name, "HITS"]), sky[1], "T")


def test_columns_are_found_by_name_in_any_order(sky, save):
    assert_reads_as(save(sky, column_names=["U_STOKES", "I_STOKES", "Q_STOKES"]), sky[[1, 2, 0]])


@pytest.mark.parametrize("name", ["TEMP_CMB", "T_MASKED", "RECOVERED_CMB"])
def test_a_sky_whose_name_is_like_that_of_something_else_is_read(sky, save, name):
    assert_reads_as(save(sky[0], column_names=[name]), sky[0], "T")


@pytest.mark.parametrize("names", ["I_CMB Q_CMB U_CMB", "DUST_T DUST_Q DUST_U", "COL1 COL2 COL3"])
def test_fields_with_a_qualifier_or_no_name_are_read(sky, save, names):
    assert_reads_as(save(sky, column_names=names.split()), sky)


@pytest.mark.parametrize(
    "names",
    ["I_ML I_MEAN I_RMS", "TAU353 TEMP BETA", "SMICA NILC SEVEM", "HM1 HM2 HITS", "E_MODE B_MODE"],
)
def test_columns_whose_names_leave_a_doubt_are_read_only_when_picked(sky, save, names):
    names = names.split()
    path = save(sky[: len(names)], column_names=names)
    for fields in ("T", "QU", "TQU"):
        with pytest.raises(InputError, match="--columns"):
            read_maps(path, fields)
    for column in (names[1].lower(), 2, "2"):
        assert_reads_as(path, sky[1], "T", columns=(column,))
    assert fields_in(path, MapOptions(columns=(1,))) == "T"


def test_a_dust_models_temperature_is_no_sky(sky, save):
    kelvin = 19 + sky[0] / 50
    with pytest.raises(InputError, match="temperature of dust"):
        read_maps(save(kelvin, column_names=["TEMP"], column_units="K"), "T")
    model = save([kelvin, sky[0], kelvin / 12], column_names=["TEMP", "I_ML", "BETA"])
    assert_reads_as(model, sky[0], "T")
    assert_reads_as(save(2.7255 + sky[0] / 1e6, column_units="K"), 2725500 + sky[0], "T")


def test_columns_pick_an_arrays_rows_and_a_mask(sky, save, tmp_path):
    np.save(tmp_path / "map.npy", np.concatenate([sky, -sky]))
    assert_reads_as(tmp_path / "map.npy", -sky[1:], "QU", **vars(BARE) | {"columns": (5, 6)})
    masks = save(sky[:2] > 0, column_names=["GAL020", "GAL040"])
    picked = read_mask(masks, NSIDE, MapOptions(columns=("gal040",)))
    np.testing.assert_array_equal(picked, sky[1] > 0)


def test_the_user_can_say_iau_for_arrays_bare_files_and_covariances(sky, save, tmp_path):
    iau, options = sky * [[1], [1], [-1]], replace(BARE, polarisation="IAU")
    assert_reads_as(save(iau), sky, polarisation="iau")
    np.save(tmp_path / "two.npy", np.concatenate([iau, iau]))
    both = read_maps(tmp_path / "two.npy", "QU", options, channels=2).maps[0]
    np.testing.assert_allclose(both, sky[[1, 2, 1, 2]], rtol=1e-6)
    draws = [maps[1:].reshape(2, 12, -1).reshape(24, -1) for maps in (sky, iau)]
    np.save(tmp_path / "covariance.npy", np.cov(draws[1]))
    read = read_covariance(tmp_path / "covariance.npy", options, "QU", 1)
    np.testing.assert_allclose(read, np.cov(draws[0]))


def test_coefficients_and_spectra_are_named_for_what_they_are(tmp_path):
    hp.write_alm(tmp_path / "alm.fits", np.ones(45, complex))
    hp.write_cl(tmp_path / "cl.fits", np.ones((4, 48)))  # as many rows as nside 2 has cells
    hp.write_cl(tmp_path / "tt.fits", np.ones(48))
    for name, held in [
        ("alm", "harmonic coefficients"),
        ("cl", "a spectrum"),
        ("tt", "a spectrum"),
    ]:
        with pytest.raises(InputError, match=f"holds {held}"):
            read_maps(tmp_path / f"{name}.fits", "T", BARE)
    with pytest.raises(InputError, match="does not exist"):
        read_maps(tmp_path / "absent.fits", "T", channels=2)


def test_temperature_beside_hits_is_not_taken_for_polarisation(sky, save):
    with pytest.raises(InputError, match="only temperature, but QU is needed"):
        read_maps(save(sky[:2], column_names=["TEMPERATURE", "N_OBS"]), "QU")


@pytest.mark.parametrize("partial", [True, False])
def test_unseen_and_left_out_pixels_become_nan(sky, save, partial):
    sky[:, 100:900] = hp.UNSEEN
    path = save(hp.reorder(sky, n2r=True), nest=False, partial=partial)
    assert_reads_as(path, np.where(sky == hp.UNSEEN, np.nan, sky))


def test_nside_as_a_string(sky, save):
    path = save(sky)
    fits.setval(path, "NSIDE", value="16", ext=1)
    assert_reads_as(path, sky)


@pytest.mark.parametrize(
    ("nside", "message"), [(32, "rows hold 3072"), (16384, "limit of 8192"), (12, "power of two")]
)
def test_a_wrong_nside_is_refused(sky, save, nside, message):
    path = save(sky)
    fits.setval(path, "NSIDE", value=nside, ext=1)
    with pytest.raises(InputError, match=message):
        read_maps(path, "T")


@pytest.mark.parametrize("size", [0, 1000, 4000, 20000])
@pytest.mark.parametrize("zipped", [False, True])
def test_a_truncated_file_is_refused(sky, save, tmp_path, size, zipped):
    content = save(sky).read_bytes()
    path = tmp_path / ("short.fits.gz" if zipped else "short.fits")
    path.write_bytes((gzip.compress(content) if zipped else content)[:size])
    with pytest.raises(InputError, match="truncated"):
        read_maps(path, "T")


def test_an_image_and_a_missing_file_are_refused(tmp_path):
    fits.writeto(tmp_path / "image.fits", np.zeros((8, 8)))
    with pytest.raises(InputError, match="image"):
        read_maps(tmp_path / "image.fits", "T")
    with pytest.raises(InputError, match="does not exist"):
        read_maps(tmp_path / "absent.fits", "T")


def test_arrays_of_every_shape(sky, tmp_path):
    path = tmp_path / "maps.npy"
    for stored, fields, expected in [
        (sky[0], "T", sky[0]),
        (sky, "QU", sky[1:]),
        (sky[None], "TQU", sky),
    ]:
        np.save(path, stored[..., hp.ring2nest(NSIDE, np.arange(CELLS))] / 1e3)
        assert_reads_as(path, expected, fields, unit="mK", ordering="RING")


def test_an_array_streams_in_batches_with_its_channels(rng, tmp_path):
    stored = rng.standard_normal((7, 6, 48)).astype(np.float32)
    np.save(tmp_path / "maps.npy", stored)
    batches = list(read_map_batches(tmp_path / "maps.npy", "QU", BARE, channels=2, batch_size=3))
    assert [len(batch.maps) for batch in batches] == [3, 3, 1]
    joined = np.concatenate([batch.maps for batch in batches])
    np.testing.assert_array_equal(joined, stored[:, [1, 2, 4, 5]])


@pytest.mark.parametrize(
    ("stored", "options", "message"),
    [
        (np.zeros(48), MapOptions(unit="uK"), "--ordering"),
        (np.zeros(48), MapOptions(ordering="ring"), "--unit"),
        (np.zeros(50), BARE, "12 nside²"),
        (np.zeros(48, complex), BARE, "complex"),
        (np.zeros((5, 48)), BARE, r"\(sample, field, cell\)"),
        (np.full(48, None), BARE, "not a plain array"),
    ],
)
def test_a_bad_array_is_refused(tmp_path, stored, options, message):
    np.save(tmp_path / "map.npy", stored)
    with pytest.raises(InputError, match=message):
        read_maps(tmp_path / "map.npy", "T", options)


def test_a_written_map_reads_back_here_and_in_healpy(sky, tmp_path):
    sky[:, 5] = np.nan
    write_map(tmp_path / "map.fits", sky, "TQU", frame="ecliptic", beam_arcmin=30)
    read = read_maps(tmp_path / "map.fits", "TQU")
    assert (read.frame, read.beam_arcmin) == ("ecliptic", 30)
    assert_reads_as(tmp_path / "map.fits", sky)
    theirs = hp.read_map(tmp_path / "map.fits", field=None, nest=True)
    np.testing.assert_allclose(theirs, np.nan_to_num(sky, nan=hp.UNSEEN), rtol=1e-6)


@given(cut=st.lists(st.integers(0, CELLS - 1), max_size=10), nside=st.sampled_from([2, 8, 16, 32]))
def test_a_mask_keeps_only_whole_pixels(tmp_path_factory, cut, nside):
    mask = np.ones(CELLS)
    mask[cut] = 0
    path = tmp_path_factory.mktemp("mask") / "mask.npy"
    np.save(path, mask)
    expected = hp.ud_grade(mask, nside, order_in="NESTED") == 1
    np.testing.assert_array_equal(read_mask(path, nside, BARE), expected)


def test_an_equatorial_mask_lands_on_the_galactic_plane(save):
    directions = hp.Rotator(coord="CG")(hp.pix2vec(64, np.arange(12 * 64**2), nest=True))
    mask = read_mask(save(np.abs(directions[2]) > 0.3, coord="C"), NSIDE)
    height = np.abs(hp.pix2vec(NSIDE, np.arange(CELLS), nest=True)[2])
    assert not mask[height < 0.32].any()
    assert mask[height > 0.38].all()


def test_what_is_not_a_mask_is_refused(sky, save):
    with pytest.raises(InputError, match="not a mask"):
        read_mask(save(sky), NSIDE)
    with pytest.raises(InputError, match="keeps no whole pixel"):
        read_mask(save(np.zeros(CELLS)), NSIDE)
    with pytest.raises(InputError, match="several masks"):
        read_mask(save(sky[:2] > 0, column_names=["GAL020", "GAL040"]), NSIDE)


def test_public_masks_and_templates(public_data):
    planck = read_mask(public_data / "planck/com_mask_cutoff_0.9_nside_16.fits", 16)
    assert planck.mean() == pytest.approx(0.645, abs=1e-3)
    path = public_data / "wmap/wmap_temperature_analysis_mask_r9_7yr_v4_udgraded32.fits"
    masked = read_maps(public_data / f"{WMAP}_masked.fits", "T", MapOptions(unit="mK"))
    np.testing.assert_array_equal(read_mask(path, 32), np.isfinite(masked.maps[0, 0]))
    path = public_data / "foregrounds/check1therm_100p0_64.fits"
    dust = read_maps(path, "TQU", MapOptions(frequency_ghz=100)).maps[0]
    np.testing.assert_allclose(dust, 1.2867 * hp.read_map(path, None, nest=True), rtol=1e-3)


def test_wmap_spectra_match_those_of_healpix(public_data):
    """The reference is of the masked map, so the cut is zeroed once the monopole is removed."""
    maps = read_maps(public_data / f"{WMAP}_masked.fits", "TQU", MapOptions(unit="mK")).maps
    maps[:, 0] -= np.nanmean(maps[:, 0])
    ours = cross_spectra(analyse(np.nan_to_num(maps), 64))[0, 2:]
    tt, ee, bb, te = 1e6 * hp.read_cl(next(public_data.glob("wmap/cl_*")))[:4, 2:]
    for field, theirs in enumerate([tt, ee, bb]):
        np.testing.assert_allclose(ours[:, field, field], theirs, rtol=1e-3)
    assert np.all(np.abs(ours[:, 0, 1] - te) < 1e-3 * np.sqrt(tt * ee))
