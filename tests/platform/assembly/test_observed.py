"""From a user's files to a model's maps: blank pixels, a file's own beam, a file a channel."""

import healpy as hp
import numpy as np
import pytest
from astropy.io import fits

from cmbforge.platform.assembly import build_instrument, map_target
from cmbforge.platform.assembly.observed import read_skies
from cmbforge.platform.experiment.loading import validate_experiment
from cmbforge.platform.files.half_rings import half_ring_spectra
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.pixel_window import pixel_window

NSIDE, LMAX = 8, 16
BARE = MapOptions(unit="uK", ordering="nested")
BANDS = {"channels": [{"frequency_ghz": 100, "beam_arcmin": 900}, {"frequency_ghz": 143}]}


def experiment(fields="T", model="cmb", **instrument):
    sky = {"model": model, "fields": fields, "nside": NSIDE, "lmax": LMAX, "priors": {"x": [0, 1]}}
    return validate_experiment({"sky": sky, "instrument": instrument})


def read(paths, settings, options=NO_OPTIONS):
    batches = read_skies(paths, settings, map_target(settings, {}), options)
    return np.concatenate([maps[:, 0] for _, maps in batches])


def height(nside):
    return np.abs(hp.pix2vec(nside, np.arange(12 * nside**2), nest=True)[2])


@pytest.fixture
def observe(rng):
    """One sky's T as healpy makes it, NESTED, with a finer grid's pixel window."""
    ell, m = hp.Alm.getlm(LMAX)
    alm = (rng.standard_normal(ell.size) + 1j * (m > 0) * rng.standard_normal(ell.size)) * (ell > 1)

    def observe(nside, arcmin=0, frame="G"):
        beam = hp.gauss_beam(np.radians(arcmin / 60), LMAX)
        own = hp.almxfl(alm, beam * (pixel_window(nside, LMAX)[0] if nside > NSIDE else 1))
        own = own if frame == "G" else hp.Rotator(coord=["G", frame]).rotate_alm(own)
        return hp.reorder(hp.alm2map(own, nside), r2n=True)

    return observe


@pytest.mark.parametrize(("nside", "frame"), [(8, "G"), (32, "G"), (8, "E")])
@pytest.mark.parametrize("finish", [np.asarray, lambda x: x - x.mean(), lambda x: x.round(1)])
def test_a_map_masked_beyond_the_models_mask_is_refused(observe, save, nside, frame, finish):
    sky, settings = observe(nside, 0, frame), experiment(mask={"galactic_cut_deg": 20})
    options = MapOptions(beam_arcmin=0)
    with pytest.raises(InputError, match="unseen pixels"):
        read([save(finish(sky * (height(nside) > 0.5)), coord=frame)], settings, options)
    read([save(finish(sky), coord=frame)], settings, options)


def test_zeros_under_the_models_mask_change_nothing(observe, save):
    settings = experiment(mask={"galactic_cut_deg": 20})
    masked = observe(NSIDE) * map_target(settings, {}).mask
    np.testing.assert_allclose(read([save(masked)], settings)[0, 0], masked, rtol=1e-6)


def test_scattered_zeros_in_one_field_of_one_channel_are_counted(rng, tmp_path):
    maps = rng.standard_normal((3, 4, 768))
    maps[2, 3, 5:700:100] = 0
    np.save(tmp_path / "maps.npy", maps)
    with pytest.raises(InputError, match="has 7 unseen pixels"):
        read([tmp_path / "maps.npy"], experiment("QU", **BANDS), BARE)


@pytest.mark.parametrize("step", [1e-4, 1e-2, 0.1, 1])
def test_the_zeros_of_rounded_maps_are_sky(rng, tmp_path, step):
    maps = step * np.round(rng.standard_normal((300, 1, 768)) / step)
    assert (maps == 0).any()
    np.save(tmp_path / "maps.npy", maps)
    np.testing.assert_allclose(read([tmp_path / "maps.npy"], experiment(), BARE), maps, rtol=1e-6)


def test_images_and_templates_may_be_zero(observe, save):
    patch = np.abs(observe(NSIDE)) * (height(NSIDE) < 0.3)
    path = save(patch)
    np.testing.assert_allclose(read([path], experiment(model="images"))[0, 0], patch, rtol=1e-6)
    dust = {"path": str(path), "frequency_ghz": 100}
    instrument = build_instrument(experiment(frequency_ghz=100, foregrounds=[dust]), {})
    assert len(instrument.foregrounds) == 1


@pytest.mark.parametrize("offset", [0, 3])
def test_half_maps_give_one_noise_with_zeros_or_unseen(rng, save, offset):
    halves, seen = 10 * rng.standard_normal((2, 3072)), np.arange(3072) < 768
    spectra = [
        half_ring_spectra(
            *(save(np.where(seen, half, blank), f"{n}.fits") for n, half in enumerate(halves)),
            "T",
            47,
        )["TT"]
        for blank in (offset, hp.UNSEEN)
    ]
    np.testing.assert_array_equal(*spectra)
    assert spectra[0][2:].mean() == pytest.approx(50 * 4 * np.pi / 3072, rel=0.15)


@pytest.mark.parametrize("name", ["map.fits", "map.fits.gz"])
def test_the_beam_in_a_second_extension_is_the_maps_own(observe, save, name):
    settings, paths = experiment(beam_arcmin=900), []
    for number, arcmin in enumerate([300, 600, 300]):
        paths.append(save(observe(16, arcmin), f"{number}{name}"))
        beam = hp.gauss_beam(np.radians(arcmin / 60), 47)
        columns = {"INT_BEAM": beam, "POL_BEAM": beam * (np.arange(48) > 1)}
        table = [fits.Column(key, "E", array=values) for key, values in columns.items()]
        with fits.open(paths[-1], memmap=False) as written:
            extensions = [*(hdu.copy() for hdu in written), fits.BinTableHDU.from_columns(table)]
        fits.HDUList(extensions).writeto(paths[-1], overwrite=True)
    expected = np.tile(observe(NSIDE, 900), (3, 1))
    np.testing.assert_allclose(read(paths, settings)[:, 0], expected, atol=2e-3 * expected.std())
    read(paths[:1], settings, MapOptions(beam_arcmin=300))
    with pytest.raises(InputError, match="no beam of 600′"):
        read(paths[:1], settings, MapOptions(beam_arcmin=600))


def test_each_channel_may_be_a_file_with_its_own_beam_grid_unit_and_frame(observe, save, tmp_path):
    expected = np.array([[observe(NSIDE, 900), observe(NSIDE)]])
    header = [("FWHM", 300, "arcmin"), ("FREQ", "100")]
    low = save(
        observe(16, 300, "E") / 1e6, "a.fits", coord="E", column_units="K", extra_header=header
    )
    high = save(observe(NSIDE), "b.fits", extra_header=[("FREQ", 143e9)])
    np.save(tmp_path / "low.npy", observe(32, 600) / 1e3)
    np.save(tmp_path / "mixed.npy", expected / [[1e3], [1]])
    each = MapOptions.from_lists(unit=["mK", "uK"], ordering=["nested"], beam_arcmin=[600, 0])
    for paths, options, count in [
        ([low, high, high, low], MapOptions(), 2),
        ([tmp_path / "low.npy", high], each, 1),
        ([tmp_path / "mixed.npy"], MapOptions.from_lists(unit=["mK", "uK"], ordering=["nest"]), 1),
    ]:
        maps = read(paths, experiment(**BANDS), options)
        np.testing.assert_allclose(maps, expected.repeat(count, 0), atol=2e-3 * expected.std())


def test_files_that_do_not_make_the_models_channels_are_refused(observe, save, tmp_path):
    def at(frequency, **keywords):
        header = [("FREQ", frequency)] if frequency else []
        return save(observe(NSIDE), f"{frequency}.fits", extra_header=header, **keywords)

    brightness = at(None, column_units="uK_RJ").rename(tmp_path / "rj.fits")
    for paths, options, message in [
        ([at(100), at(143), at(100)], {}, r"2 channels \(100, 143 GHz\).* make only 1"),
        ([tmp_path / "absent.fits"], {}, "does not exist"),
        ([at(100), at(100)], {}, "is at 100 GHz"),
        ([at(100), at(353)], {}, "is at 353 GHz"),
        ([at(143), at(None)], {}, "is at 143 GHz"),
        ([at(143), at(100)], {"beam_arcmin": [0, 900]}, "is at 143 GHz"),
        ([at(None), at(None)], {"frequency_ghz": [143, 100]}, "is at 143 GHz"),
        ([brightness, brightness], {"frequency_ghz": [100]}, "is at 100 GHz"),
        ([at(100), at(143)], {"unit": ["uK"] * 3}, "given for 3 channels"),
    ]:
        with pytest.raises(InputError, match=message):
            read(paths, experiment(**BANDS), MapOptions.from_lists(**options))
