from dataclasses import replace
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from scipy.linalg import null_space

from cmbforge.platform.assembly import observed_target
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.files.conform import MapTarget, conform, conform_fills
from cmbforge.platform.files.maps import MapOptions, SkyMaps, read_maps, read_mask
from cmbforge.platform.files.tables import read_spectra
from cmbforge.simulations.beams import gaussian_beam
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.resample import resample
from cmbforge.simulations.sphere.pixel_window import pixel_window

NSIDE, LMAX, BEAM = 8, 23, 1200
MASK = np.abs(hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2), nest=True)[2]) > 0.2
TRANSFER = gaussian_beam(BEAM, LMAX) * pixel_window(NSIDE, LMAX)
FULL = MapTarget(NSIDE, LMAX, None, TRANSFER, pixel_window=True)
CUT = replace(FULL, mask=MASK)
LETTERS = {"galactic": "G", "ecliptic": "E", "equatorial": "C"}


def draw_alm(rng, lmax=47):
    ell, m = hp.Alm.getlm(lmax)
    parts = rng.standard_normal((2, 3, len(ell)))
    return np.where(m > 0, (parts[0] + 1j * parts[1]) / 2**0.5, parts[0]) * (ell > 1) / (ell + 1)


def observe(alm, nside, beam, frame="galactic", lmax=None):
    """The sky as healpy makes it, with a beam and the pixel window."""
    own = hp.Alm.getlmax(alm.shape[1])
    window = (
        gaussian_beam(beam, own) * pixel_window(nside, own) * (np.arange(own + 1) <= (lmax or own))
    )
    alm = np.array([hp.almxfl(row, window[min(field, 1)]) for field, row in enumerate(alm)])
    if frame != "galactic":
        hp.Rotator(coord=["G", LETTERS[frame]]).rotate_alm(alm, inplace=True)
    maps = hp.reorder(hp.alm2map(alm, nside), r2n=True)
    return SkyMaps(maps[None].astype(np.float32), "TQU", frame, beam, Path("map.fits"))


def under_the_mask(sky):
    nside = hp.get_nside(sky.maps[0])
    directions = np.array(hp.pix2vec(nside, np.arange(12 * nside**2), nest=True))
    directions = hp.Rotator(coord=[LETTERS[sky.frame], "G"]).mat @ directions
    return ~MASK[hp.vec2pix(NSIDE, *directions, nest=True)]


@pytest.mark.parametrize("beam", [None, BEAM])
def test_a_map_like_the_models_is_only_masked(rng, beam):
    sky = replace(observe(draw_alm(rng), NSIDE, BEAM), beam_arcmin=beam)
    np.testing.assert_array_equal(conform(sky, CUT), sky.maps * MASK)


@pytest.mark.parametrize("frame", LETTERS)
@pytest.mark.parametrize(("nside", "beam"), [(8, BEAM), (8, 600), (32, 120), (128, 5)])
def test_any_frame_beam_and_finer_grid_give_the_models_map(rng, frame, nside, beam):
    alm = draw_alm(rng, LMAX if nside == NSIDE else 47)
    expected = observe(alm, NSIDE, BEAM, lmax=LMAX).maps
    error = conform(observe(alm, nside, beam, frame), FULL) - expected
    assert error.std() < 2e-3 * expected.std()


@pytest.mark.parametrize(
    ("nside", "frame"), [(8, "galactic"), (8, "ecliptic"), (16, "galactic"), (16, "equatorial")]
)
def test_what_lies_under_the_mask_changes_nothing(rng, nside, frame):
    sky = observe(draw_alm(rng), nside, BEAM if nside == NSIDE else 200, frame)
    only_rotated = nside == NSIDE and frame != "galactic"  # then clean cells serve the rim
    values = [np.nan, 0, 1e5] + ([] if only_rotated else [sky.maps])
    hidden = [np.where(under_the_mask(sky), np.float32(value), sky.maps) for value in values]
    first, *others = (conform(replace(sky, maps=maps), CUT) for maps in hidden)
    for other in others:
        np.testing.assert_array_equal(other, first)


def test_rotating_a_cut_sky_keeps_it(rng):
    alm = draw_alm(rng, LMAX)
    expected = observe(alm, NSIDE, BEAM).maps * MASK
    clean = observe(alm, NSIDE, BEAM, "ecliptic")
    cut = replace(clean, maps=np.where(under_the_mask(clean), np.float32(np.nan), clean.maps))
    assert (conform(cut, CUT) - expected).std() < 0.05 * expected.std()
    assert (conform(clean, CUT) - expected).std() < 1e-4 * expected.std()


def test_each_channel_gets_its_own_beam(rng):
    alm = draw_alm(rng, LMAX)
    fine = observe(alm, 16, 100)
    both = replace(fine, maps=np.tile(fine.maps[:, 1:], (1, 2, 1)), fields="QU")
    transfers = np.stack([gaussian_beam(beam, LMAX) * pixel_window(8, LMAX) for beam in (300, 900)])
    expected = np.hstack([observe(alm, NSIDE, beam).maps[:, 1:] for beam in (300, 900)])
    result = conform(both, replace(FULL, transfer=transfers))
    np.testing.assert_allclose(result, expected, atol=1e-3 * expected.std())


def test_unseen_pixels_in_the_kept_sky_are_counted(rng):
    sky = observe(draw_alm(rng), NSIDE, BEAM)
    sky.maps[0, 1, ~MASK] = np.nan
    sky.maps[0, 2, np.flatnonzero(MASK)[:17]] = np.nan
    with pytest.raises(InputError, match="has 17 unseen pixels"):
        conform(sky, CUT)


@pytest.mark.parametrize(
    ("nside", "beam", "message"),
    [(4, BEAM, "coarser"), (16, 1500, "wider"), (8, 1500, "wider"), (16, None, "--beam-arcmin")],
)
def test_a_map_that_cannot_be_conformed_is_refused(rng, nside, beam, message):
    with pytest.raises(InputError, match=message):
        conform(replace(observe(draw_alm(rng), nside, 0), beam_arcmin=beam), CUT)


def test_a_map_that_does_not_resolve_the_models_lmax_is_refused(rng):
    target = MapTarget(NSIDE, 60, None, gaussian_beam(BEAM, 60), pixel_window=False)
    with pytest.raises(InputError, match="does not resolve"):
        conform(observe(draw_alm(rng), 16, 100), target)


def amplitude_estimator(signal, mask, noise):
    """The posterior mean and width of the exact pixel likelihood, less monopole and dipole."""
    nside = hp.get_nside(mask)
    directions = np.array(hp.pix2vec(nside, np.flatnonzero(mask), nest=True))
    weights = (2 * np.arange(len(signal)) + 1) * signal / (4 * np.pi)
    angles = np.linspace(0, np.pi, 50_000)
    correlation = np.polynomial.legendre.legval(np.cos(angles), weights)
    separation = np.arccos(np.clip(directions.T @ directions, -1, 1))
    basis = null_space(np.vstack([directions, np.ones(mask.sum())]))
    power, modes = np.linalg.eigh(basis.T @ np.interp(separation, angles, correlation) @ basis)
    grid = np.linspace(0.3, 2.5, 500)
    variance = grid[:, None] * power + 1

    def estimate(maps):
        data = (maps.ravel()[mask] + noise) @ basis @ modes
        log_likelihood = -0.5 * (data**2 / variance + np.log(variance)).sum(axis=1)
        posterior = np.exp(log_likelihood - log_likelihood.max())
        mean = np.average(grid, weights=posterior)
        return mean, np.average((grid - mean) ** 2, weights=posterior) ** 0.5

    return estimate


@pytest.mark.slow
def test_filling_the_mask_does_not_bias_the_amplitude_and_shows_its_own_error(rng):
    signal = 80**2 * (np.arange(LMAX + 1) > 1) / (np.arange(LMAX + 1) + 1) ** 2 * TRANSFER[0] ** 2
    estimate = amplitude_estimator(signal, MASK, rng.standard_normal(MASK.sum()))
    shifts = []
    for _ in range(60):
        sky = observe(80 * draw_alm(rng, 95), 32, 120)
        sky = replace(sky, maps=sky.maps[:, :1], fields="T")
        (fills,) = conform_fills(sky, replace(CUT, fills_twice=True))
        whole, sigma = estimate(conform(sky, FULL))
        shifts.append([(estimate(fill[None])[0] - whole) / sigma for fill in fills])
    pooled = np.mean(shifts, axis=1)

    assert abs(pooled.mean()) < 0.15
    assert pooled.std() < 0.95 * np.std(shifts) < 0.6
    assert np.mean(np.var(shifts, axis=1)) > 0.01


@pytest.mark.slow
def test_smica_at_nside_128_gives_the_amplitude_of_smica_at_nside_16(public_data, rng):
    folder = public_data / "planck"
    mask = read_mask(folder / "com_mask_cutoff_0.9_nside_16.fits", 16)
    transfer = gaussian_beam(640, 47) * pixel_window(16, 47)
    target = MapTarget(16, 47, mask, transfer, pixel_window=True)
    coarse = read_maps(folder / "map_smica_nside_16.fits", "T", MapOptions("uK")).maps
    fine = read_maps(folder / "map_smica_nside_128.fits", "T", MapOptions("uK", beam_arcmin=60))
    np.testing.assert_allclose(conform(fine, replace(target, mask=None)), coarse, atol=0.02)

    theory = read_spectra(next(folder.glob("*theory*")), "Dl", 47)["TT"]
    noise = rng.standard_normal(mask.sum())
    estimate = amplitude_estimator(theory * transfer[0] ** 2, mask, noise)
    expected, sigma = estimate(coarse)
    assert expected == pytest.approx(0.914, abs=0.04)
    # What the mask hides is unknown to the fill, and is worth 0.45 σ from one sky to another.
    assert estimate(conform(fine, target))[0] == pytest.approx(expected, abs=sigma)


def test_a_fill_adds_no_dipole_for_a_model_that_has_seen_none(rng):
    settings = [f"sky.nside={NSIDE}", f"instrument={{beam_arcmin: {BEAM}, remove_dipole: false}}"]
    experiment = load_experiment("planck-amplitude", settings)
    skies = [observe(draw_alm(rng), 16, 240) for _ in range(6)]

    def spurious_power(imported):
        target = observed_target(experiment, {}, imported=imported)
        whole = [
            resample(
                sky.maps[0, :1],
                ~under_the_mask(sky),
                "galactic",
                TRANSFER,
                NSIDE,
                dipole=target.allows_dipole,
            )[0, 0]
            for sky in skies
        ]
        return sum(hp.anafast(hp.reorder(each, n2r=True), lmax=1).sum() for each in whole)

    assert spurious_power(imported=False) < 0.05 * spurious_power(imported=True)
