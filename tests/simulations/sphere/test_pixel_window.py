import healpy
import numpy as np
import pytest
from astropy.io import fits

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.pixel_window import pixel_window


@pytest.mark.parametrize("nside", [2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048])
def test_matches_the_healpix_files(public_data, nside):
    table = fits.getdata(public_data / "pixwin" / f"pixel_window_n{nside:04}.fits")
    expected = np.array([table.field(0), table.field(1)])[:, : 4 * nside + 1]
    tolerance = 3e-4 if nside == 2 else 1e-4
    np.testing.assert_allclose(pixel_window(nside, 4 * nside), expected, rtol=tolerance)


@pytest.mark.parametrize("nside", [1, 2])
def test_matches_the_spectra_of_single_cells_far_past_the_files(nside):
    cells, lmax = 12 * nside**2, 20 * nside
    parent = healpy.ring2nest(32 * nside, np.arange(cells * 32**2)) // 32**2
    spectra = [healpy.anafast(1.0 * (parent == cell), lmax=lmax, iter=0) for cell in range(cells)]
    expected = np.sqrt(cells * np.sum(spectra, axis=0) / (4 * np.pi))
    window = pixel_window(nside, lmax)[0]
    np.testing.assert_allclose(window[: 12 * nside], expected[: 12 * nside], atol=3e-3)
    np.testing.assert_allclose(window, expected, atol=0.03)
    tail = slice(12 * nside + 1, None)
    assert window[tail].mean() == pytest.approx(expected[tail].mean(), rel=0.15)


@pytest.mark.parametrize("lmax", [0, 1, 2, 30])
def test_does_not_depend_on_lmax(lmax):
    np.testing.assert_allclose(pixel_window(2, lmax), pixel_window(2, 100)[:, : lmax + 1])


def test_a_bad_nside_is_refused():
    with pytest.raises(InputError, match="power of two"):
        pixel_window(0, 10)
