import resource

import healpy as hp
import numpy as np
import pytest
from typer.testing import CliRunner

from cmbforge.platform.cli import app
from cmbforge.platform.files.half_rings import half_ring_spectra
from cmbforge.platform.files.maps import read_variance
from cmbforge.platform.files.tables import read_spectra
from cmbforge.platform.noise_command import measure_noise
from cmbforge.simulations.errors import InputError


def save(path, maps):
    hp.write_map(path, maps * 1e-6, column_units="K_CMB", dtype=np.float64, overwrite=True)
    return path


def heights(nside):
    return hp.pix2vec(nside, np.arange(12 * nside**2))[2]


@pytest.fixture
def halves(tmp_path, rng):
    """White noise of variance 2 (north) and 8 (south) in each half, over one sky."""
    deviation = np.where(heights(16) > 0, 2, 8) ** 0.5
    sky = 100 * rng.standard_normal(deviation.size)
    noises = deviation * rng.standard_normal((2, deviation.size))
    return [save(tmp_path / f"half{i}.fits", sky + noise) for i, noise in enumerate(noises)]


@pytest.mark.slow
@pytest.mark.parametrize("masked", [False, True])
def test_a_known_spectrum_is_recovered_within_two_percent(tmp_path, rng, masked):
    nside, lmax = 256, 600
    ell, m = hp.Alm.getlm(lmax)
    shape = 1 + (150 / (np.arange(lmax + 1) + 10)) ** 2
    truth = {"TT": 1e-3 * shape, "EE": 3e-3 * shape, "BB": 2e-3 * shape}
    sky = 100 * rng.standard_normal((3, 12 * nside**2))
    kept = np.abs(heights(nside)) > 0.25
    paths = []
    for half in range(2):
        real, imaginary = rng.standard_normal((2, 3, len(ell)))
        alm = np.where(m > 0, (real + 1j * imaginary) / 2**0.5, real) * (ell > 1)
        noise = hp.alm2map(alm * np.sqrt(2 * np.array([*truth.values()]))[:, ell], nside)
        residual = 1e3 * half * masked * ~kept
        paths.append(
            save(
                tmp_path / f"half{half}.fits", sky + noise + residual + 5 * half * np.eye(3)[:, :1]
            )
        )
    mask = save(tmp_path / "mask.fits", 1e6 * kept) if masked else None
    spectra = half_ring_spectra(*paths, "TQU", lmax, mask=mask)
    for name, expected in truth.items():
        for band in (slice(30, 300), slice(300, 450), slice(450, 580)):
            ratio = np.average((spectra[name] / expected)[band], weights=np.arange(lmax + 1)[band])
            assert ratio == pytest.approx(1, abs=0.02)


def test_the_three_files_hold_the_noise_of_the_mean(tmp_path, halves):
    result = measure_noise(*halves, tmp_path / "new" / "noise.txt")
    spectrum = read_spectra(result.table, "Cl", 47)["TT"]
    white = 2.5 * hp.nside2pixarea(16)
    assert np.average(spectrum, weights=np.arange(48)) == pytest.approx(white, rel=0.1)
    variance = hp.reorder(read_variance(result.variance_map, 16, "T")[0], n2r=True)
    assert variance[heights(16) > 0.5].mean() == pytest.approx(1, rel=0.15)
    assert variance[heights(16) < -0.5].mean() == pytest.approx(4, rel=0.15)
    assert result.plot.read_bytes().startswith(b"\x89PNG")
    assert measure_noise(*halves, result.table).table == result.table


@pytest.mark.parametrize("name", ["noise.txt", "noise.png", "noise_variance.fits"])
def test_the_users_files_are_never_overwritten(tmp_path, halves, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="choose another"):
        measure_noise(*halves, tmp_path / "noise.txt")
    assert (tmp_path / name).read_text() == "mine"


@pytest.mark.parametrize("name", ["noise.txt", "noise.csv"])
def test_the_result_for_other_halves_is_never_overwritten(tmp_path, halves, files_of, name):
    measure_noise(*halves, tmp_path / "noise.txt")
    other = save(tmp_path / "other.fits", np.arange(3072.0))
    before = files_of(tmp_path)
    with pytest.raises(InputError, match="no earlier result for these halves"):
        measure_noise(halves[0], other, tmp_path / name)
    assert files_of(tmp_path) == before


@pytest.mark.parametrize("room", [0, 7000, 25_000])
def test_a_full_disk_leaves_whole_files_and_the_same_command_then_works(
    tmp_path, halves, files_of, room
):
    measure_noise(*halves, tmp_path / "whole" / "noise.txt")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(InputError, match="no room"):
            measure_noise(*halves, tmp_path / "cut" / "noise.txt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert files_of(tmp_path / "cut").items() <= files_of(tmp_path / "whole").items()
    measure_noise(*halves, tmp_path / "cut" / "noise.txt")
    assert files_of(tmp_path / "cut") == files_of(tmp_path / "whole")


def test_an_empty_file_does_not_stand_in_the_way(tmp_path, halves):
    (tmp_path / "noise.png").touch()
    assert measure_noise(*halves, tmp_path / "noise.txt").plot.read_bytes().startswith(b"\x89PNG")


def test_halves_that_cannot_give_noise_are_refused(tmp_path, halves):
    with pytest.raises(InputError, match="differ nowhere"):
        half_ring_spectra(halves[0], halves[0], "T", 20)
    with pytest.raises(InputError, match="too coarse"):
        half_ring_spectra(*halves, "T", 100)
    with pytest.raises(InputError, match="different grids"):
        half_ring_spectra(halves[0], save(tmp_path / "other.fits", np.ones(48)), "T", 20)


@pytest.mark.parametrize(("filled", "names"), [([1, 0, 0], ["TT"]), ([0, 1, 1], ["EE", "BB"])])
def test_empty_columns_and_pixels_filled_alike_are_left_out(tmp_path, rng, filled, names):
    sky = 100 * rng.standard_normal((3, 3072))
    noises = rng.standard_normal((2, 3, 3072)) * (heights(16) > 0)
    paths = [save(tmp_path / f"{i}.fits", (sky + noises[i]) * np.c_[filled]) for i in range(2)]
    spectra = measure_noise(*paths, tmp_path / "noise.txt").spectra
    assert list(spectra) == names
    for spectrum in spectra.values():
        assert spectrum[10:].mean() == pytest.approx(2 * np.pi / 3072, rel=0.15)
    with pytest.raises(InputError, match="holds only"):
        half_ring_spectra(*paths, "TQU", 20)


def test_the_command_picks_one_of_several_masks(tmp_path, halves):
    masks, out = tmp_path / "masks.fits", tmp_path / "noise.txt"
    halves_of_sky = [heights(16) > 0, heights(16) < 0]
    hp.write_map(masks, halves_of_sky, column_names=["NORTH", "SOUTH"], dtype=np.float32)
    command = ["noise", *map(str, [*halves, "--out", out, "--mask", masks])]
    assert "--mask-columns" in str(CliRunner().invoke(app, command).exception)
    assert CliRunner().invoke(app, [*command, "--mask-columns", "south"]).exit_code == 0
    assert np.loadtxt(out)[10:, 1].mean() == pytest.approx(4 * 4 * np.pi / 3072, rel=0.15)


def test_apodised_halves_need_their_mask(tmp_path, rng):
    taper = np.sin(np.pi / 2 * np.clip((np.abs(heights(32)) - 0.2) / 0.3, 0, 1)) ** 2
    noises = rng.standard_normal((2, taper.size))
    paths = [save(tmp_path / f"{i}.fits", taper * noises[i]) for i in range(2)]
    hp.write_map(tmp_path / "mask.fits", taper, dtype=np.float32)
    with pytest.raises(InputError, match="apodised"):
        half_ring_spectra(*paths, "T", 60)
    spectrum = half_ring_spectra(*paths, "T", 60, mask=tmp_path / "mask.fits")["TT"]
    assert spectrum[10:].mean() == pytest.approx(2 * np.pi / taper.size, rel=0.1)


def test_a_tilde_is_the_home_folder(tmp_path, halves, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    assert measure_noise(*halves, "~/noise.txt").table == tmp_path / "noise.txt"


def test_arrays_give_what_their_files_do_and_need_no_output(halves, tmp_path, files_of):
    kept = heights(16) > -0.5
    from_files = measure_noise(*halves, mask=save(tmp_path / "mask.fits", 1e6 * kept))
    arrays, before = [hp.read_map(half) for half in halves], files_of(tmp_path)
    measured = measure_noise(*arrays, mask=kept, unit="K", ordering="ring")
    np.testing.assert_array_equal(measured.spectra["TT"], from_files.spectra["TT"])
    north = hp.reorder(heights(16) > 0.3, r2n=True)
    assert measured.variance[0, north].mean() == pytest.approx(1, rel=0.1)
    assert measured.table is None and files_of(tmp_path) == before
    np.testing.assert_array_equal(arrays[0], hp.read_map(halves[0]))


def test_only_the_same_arrays_replace_a_result(rng, tmp_path):
    first, second, third = rng.standard_normal((3, 192))
    facts = {"out": tmp_path / "noise.txt", "unit": "uK", "ordering": "ring"}
    measure_noise(first, second, **facts)
    assert measure_noise(second, first, **facts).table.is_file()
    with pytest.raises(InputError, match="no earlier result"):
        measure_noise(first, third, **facts)
