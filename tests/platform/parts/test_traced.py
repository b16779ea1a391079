import healpy as hp
import numpy as np
import pytest

from cmbforge import InputError, load_experiment
from cmbforge.platform.assembly import build_simulator

NSIDE, LMAX = 16, 47
ELL = np.arange(LMAX + 1)
SPECTRUM = 100 * ELL.clip(1) ** -2.5 * (ELL > 1)
RIGID = {"index": 1.53, "temperature": 19.6, "mismatch": 0, "curvature": 0}
RIGID |= {"index_rms": 0, "temperature_rms": 0}


def write_dust(path, nside=NSIDE, fwhm_deg=0.0):
    np.random.seed(1)  # noqa: NPY002  (healpy's)
    spectra = [SPECTRUM, SPECTRUM, SPECTRUM, 0 * SPECTRUM]
    maps = hp.synfast(spectra, nside, min(LMAX, 3 * nside - 1), fwhm=np.radians(fwhm_deg), new=True)
    hp.write_map(path, maps, column_units="uK_CMB", overwrite=True)
    return hp.reorder(maps, r2n=True)[1:]


def foreground(path, count=6, instrument=None, **settings):
    """What it adds at 150 and 353 GHz, `(sample, channel, field, cell)`."""
    channels = {"channels": [{"frequency_ghz": 150}, {"frequency_ghz": 353}]} | (instrument or {})
    sky = {"model": "peak", "fields": "QU", "nside": NSIDE, "priors": {"ell_p_e": [5, 20]}}
    sky["priors"]["ell_p_b"] = [5, 20]
    dust = [{"path": str(path), "frequency_ghz": 353, **settings}]
    clean, dusty = (
        build_simulator(load_experiment({"sky": sky, "instrument": channels | own}))
        .simulate(1, "train", range(count))
        .maps
        for own in ({}, {"foregrounds": dust})
    )
    return (dusty - clean).reshape(count, 2, 2, -1)


@pytest.mark.parametrize("instrument", [{}, {"pixel_window": True}])
def test_with_no_freedom_it_is_the_rigid_template(tmp_path, instrument):
    write_dust(tmp_path / "dust.fits")
    rigid = foreground(tmp_path / "dust.fits", 1, instrument, model="template")
    traced = foreground(tmp_path / "dust.fits", 1, instrument, nuisance=RIGID)
    for channel in range(2):
        assert (traced - rigid)[:, channel].std() < 0.05 * rigid[:, channel].std()


def test_by_default_neither_the_colour_nor_the_shape_of_a_template_is_trusted(tmp_path):
    template = write_dust(tmp_path / "dust.fits")
    low, high = foreground(tmp_path / "dust.fits", 20).reshape(20, 2, -1).swapaxes(0, 1)
    colours = np.vecdot(low, high) / np.vecdot(high, high)
    left = (low - colours[:, None] * high).std(axis=1) / low.std(axis=1)
    misfits = (high - template.ravel()).std(axis=1) / template.std()
    assert colours.std() > 0.1 * colours.mean() and left.min() > 0.002
    assert 0.005 < misfits.min() < misfits.max() < 0.7


@pytest.mark.parametrize(("nside", "fwhm_deg"), [(NSIDE, 10.0), (8, 0.0)])
def test_the_scales_that_a_template_lacks_are_drawn(tmp_path, nside, fwhm_deg):
    write_dust(tmp_path / "dust.fits", nside, fwhm_deg)
    maps = foreground(tmp_path / "dust.fits", beam_arcmin=60 * fwhm_deg, nuisance=RIGID)[:, 1]
    alm = np.array([hp.map2alm_spin(hp.reorder(own, n2r=True), 2, LMAX)[1] for own in maps])
    total, varying = (np.mean(list(map(hp.alm2cl, own)), 0) for own in (alm, alm - alm.mean(0)))
    assert np.mean(total[25:35] / SPECTRUM[25:35]) == pytest.approx(1, abs=0.5)
    assert varying[2:4].sum() < 0.2 * total[2:4].sum()
    assert varying[25:35].sum() > 0.7 * total[25:35].sum()


def test_a_template_may_be_blank_under_the_mask_alone(tmp_path):
    maps = np.pad(write_dust(tmp_path / "dust.fits"), [(1, 0), (0, 0)])
    maps[:, np.abs(hp.pix2vec(NSIDE, np.arange(3072), nest=True)[2]) < 0.3] = hp.UNSEEN
    hp.write_map(tmp_path / "cut.fits", maps, nest=True, column_units="uK_CMB")
    assert foreground(tmp_path / "cut.fits", 1, {"mask": {"galactic_cut_deg": 20}}).std() < 100
    with pytest.raises(InputError, match="unseen pixels"):
        foreground(tmp_path / "cut.fits", 1, {"mask": {"galactic_cut_deg": 10}})


def test_a_misspelt_nuisance_of_the_galaxy_is_named():
    galaxy = "instrument.foregrounds.0.nuisance={dust_indx: [1, 2]}"
    with pytest.raises(InputError, match="did you mean 'dust_index'"):
        build_simulator(load_experiment("r-space", ["sky.nside=2", galaxy]))
