"""Bandpasses, filters, splits, angles and hit maps, from their settings and files."""

import healpy as hp
import numpy as np
import pytest

from cmbforge import InputError, load_experiment
from cmbforge.analysis.classical import baselines
from cmbforge.platform.assembly import build_instrument, build_simulator, input_digest, map_target
from cmbforge.platform.assembly.observed import read_skies
from cmbforge.platform.files.bandpasses import read_bandpass
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.files.tables import read_transfer_function
from cmbforge.simulations.galaxy.emission import frequency_scaling

NSIDE, LMAX, CELLS = 4, 7, 192
ELL = np.arange(LMAX + 1)
PASSED = (ELL > 2) * ELL / 6.5
SKY = {
    "fields": "QU",
    "nside": NSIDE,
    "lmax": LMAX,
    "priors": {"amplitude": [0.5, 1.5]},
    "spectrum": {"path": {"EE": 1.0 * (ELL > 1), "BB": 0.2 * (ELL > 1)}, "kind": "Cl"},
}
FILTER = {"path": PASSED, "kind": "amplitude"}
TOP_HAT = np.column_stack([np.linspace(80, 110, 4), np.ones(4)])


def experiment(sky=(), **instrument):
    return load_experiment({"sky": SKY | dict(sky), "instrument": instrument})


def simulate(count=2, **instrument):
    return build_simulator(experiment(**instrument)).simulate(1, "test", range(count))


def modes(maps):
    """healpy's E and B of one channel's Q and U."""
    ring = hp.reorder(np.vstack([np.zeros(CELLS), maps]), n2r=True)
    return hp.map2alm(ring, LMAX, iter=20)[1:]


@pytest.fixture
def dust(tmp_path, rng):
    ell, m = hp.Alm.getlm(LMAX)
    real, imaginary = rng.standard_normal((2, 3, ell.size)) * (ell > 1)
    maps = hp.alm2map(real + 1j * imaginary * (m > 0), NSIDE)
    hp.write_map(tmp_path / "dust.fits", 50 * maps, column_units="uK", dtype=float)
    return [{"model": "template", "path": str(tmp_path / "dust.fits"), "frequency_ghz": 353}]


def test_a_template_follows_the_bandpass_and_its_shift_and_the_cmb_does_not(dust):
    cmb = simulate().maps
    at_353 = simulate(frequency_ghz=353, foregrounds=dust).maps - cmb
    found = simulate(bandpass=TOP_HAT, foregrounds=dust, nuisance={"band_shift": [-0.1, 0.1]})
    for maps, template, (shift,) in zip(found.maps - cmb, at_353, found.nuisances, strict=True):
        ghz = np.linspace(80.05, 109.95, 300) * (1 + shift)
        x = ghz / 56.79
        each = [frequency_scaling("dust", 353, frequency) for frequency in ghz]
        expected = np.average(each, weights=x**4 * np.exp(x) / np.expm1(x) ** 2)
        np.testing.assert_allclose(maps, expected * template, atol=2e-4 * np.abs(maps).max())


def test_a_shift_spoils_a_template_as_a_calibrator_just_as_its_amplitude_does(dust):
    common, gain = {"frequency_ghz": 100, "noise": {"sigma": 1}}, {"gain": [0.7, 1.3]}
    spread = frequency_scaling("dust", 100, 100.1) * 100 - 100
    bright = dust[0] | {"amplitude": 100}
    known, shifted, scaled = (
        baselines(build_simulator(experiment(**common, foregrounds=[template], nuisance=priors)))
        for template, priors in [
            (bright, gain),
            (bright, gain | {"band_shift": [-0.1, 0.1]}),
            (dust[0] | {"amplitude": [100 - 100 * spread, 100 + 100 * spread]}, gain),
        ]
    )
    sigmas = [each.bound().sigma["amplitude"] for each in (known, shifted, scaled)]
    assert sigmas[1] == pytest.approx(sigmas[2], rel=0.02)
    assert sigmas[1] > 1.3 * sigmas[0]


def test_no_likelihood_is_given_with_a_shift(dust):
    settings = experiment(frequency_ghz=100, foregrounds=dust, nuisance={"band_shift": [0, 0.01]})
    assert "shifts of the bands" in baselines(build_simulator(settings)).withheld["exact"]


def test_the_filter_acts_on_sky_and_foregrounds_and_is_not_widened(dust):
    common = {"frequency_ghz": 100, "beam_arcmin": 900, "nuisance": {"beam_width": [1.4, 1.5]}}
    (plain,) = simulate(1, foregrounds=dust, **common).maps
    for table in (FILTER, {"path": PASSED**2, "kind": "power"}):
        (found,) = simulate(1, foregrounds=dust, transfer_function=table, **common).maps
        expected = modes(plain) * PASSED[hp.Alm.getlm(LMAX)[0]]
        np.testing.assert_allclose(modes(found), expected, atol=2e-3)


def test_the_filter_leaves_the_noise_and_a_users_map_alone(rng):
    noises = [
        simulate(noise={"sigma": 1}, **each).maps - simulate(**each).maps
        for each in ({}, {"transfer_function": FILTER})
    ]
    np.testing.assert_allclose(*noises, atol=1e-5)
    settings, sky = experiment(beam_arcmin=600, transfer_function=FILTER), rng.random((2, CELLS))
    options = MapOptions(unit="uK", ordering="nested", beam_arcmin=600)
    ((_, read),) = read_skies(sky, settings, map_target(settings, {}), options)
    np.testing.assert_allclose(read[0, 0], sky, rtol=1e-6)


def test_the_likelihood_holds_through_a_filter_and_splits():
    settings = experiment(
        transfer_function=FILTER, noise={"sigma": 1}, splits=2, mask={"fsky": 0.6}
    )
    simulator = build_simulator(settings)
    samples = simulator.simulate(1, "test", range(1000))
    exact = baselines(simulator).estimates(samples.maps)["exact"]
    pulls = (exact.mean - samples.parameters) / exact.sigma
    assert (pulls.mean(), pulls.std()) == pytest.approx((0, 1), abs=0.1)


def test_the_tables_stand_in_for_the_files(tmp_path):
    band, passed = tmp_path / "band.txt", tmp_path / "filter.txt"
    np.savetxt(band, TOP_HAT)
    np.savetxt(passed, np.column_stack([ELL, PASSED]))
    settings = experiment(bandpass=band, transfer_function={"path": passed, "kind": "power"})
    digest, (first,) = input_digest(settings), build_instrument(settings, tables := {}).channels
    np.savetxt(band, 2 * TOP_HAT)
    assert input_digest(settings) != digest
    band.unlink(), passed.unlink()
    (second,) = build_instrument(settings, tables).channels
    np.testing.assert_array_equal(first.band.weights, second.band.weights)
    np.testing.assert_array_equal(first.transfer, second.transfer)


def test_a_file_for_each_split_is_placed_by_the_bandpasses(tmp_path):
    channels = [{"bandpass": TOP_HAT * scale, "noise": {"sigma": 1}} for scale in (1, 1.5)]
    settings, paths = experiment(channels=channels, splits=2), []
    for level, ghz in enumerate([145, 93, 145, 93], 1):
        paths.append(tmp_path / f"{level}.fits")
        maps = np.tile(level + np.linspace(0, 0.1, CELLS), (3, 1))
        hp.write_map(paths[-1], maps, column_units="uK", extra_header=[("FREQ", ghz)], dtype=float)

    def read(sources, **options):
        return list(read_skies(sources, settings, map_target(settings, {}), MapOptions(**options)))

    assert read(paths)[0][1][0, 0, ::2, 0].round().tolist() == [2, 1, 4, 3]
    with pytest.raises(InputError, match="in 2 splits"):
        read(paths[:2])
    with pytest.raises(InputError, match="conversion through a bandpass"):
        read(np.ones((8, CELLS)), unit="uK_RJ", ordering="ring", frequency_ghz=93)


def test_the_new_settings_are_not_written_at_their_defaults():
    assert "splits" not in experiment().resolved()["instrument"]
    assert experiment(splits=2).resolved()["instrument"]["splits"] == 2


def test_a_birefringent_sky_says_that_it_has_no_mirror_image():
    settings = experiment({"nuisance": {"birefringence": [10, 11]}})
    assert settings.sky.traits.invariance == "rotations"
    spectra = build_simulator(settings).sky.spectra({"birefringence": np.array([10.0])})
    assert spectra[0, 4, 0, 1] == pytest.approx(0.4 * np.sin(np.radians(40)))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"splits": 0}, "splits"),
        ({"nuisance": {"angle": [-60, 60]}}, "in degrees"),
        ({"sky": {"priors": {"birefringence": [0, 90]}}}, "in degrees"),
        ({"frequency_ghz": 90, "nuisance": {"band_shift": [0.99, 1.01]}}, "a fraction"),
        ({"frequency_ghz": 90, "nuisance": {"band_shift": [-0.01, 0.01]}}, "give foregrounds"),
        ({"frequency_ghz": 150, "bandpass": TOP_HAT}, "own bandpass"),
        ({"bandpass": [80, 110]}, "rows of GHz"),
        ({"transfer_function": "filter.txt"}, "kind: power"),
        ({"transfer_function": FILTER | {"path": 100 * PASSED}}, "from 0 to about 1"),
        (
            {"bandpass": TOP_HAT, "noise": {"variance_map": {"path": "v", "frequency_ghz": 95}}},
            "in K_CMB",
        ),
    ],
)
def test_mistakes_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        build_simulator(experiment(**settings))


@pytest.mark.parametrize(
    "text",
    [
        "80 0.5\n90 1\n110 0.25\n",
        "# my band\n110\t0.25\n90\t1\n80\t0.5\n",
        "Transmission;Frequency (MHz)\n0,5;80000\n1;90000\n0,25;110000\n",
        "freq_hz,error,response\r\n80e9,0.1,0.5\r\n90e9,0.1,1\r\n110e9,0.1,0.25\r\n",
        "wavenumber [cm-1], T\n2.668513, 0.5\n3.002077, 1\n3.669205, 0.25\n",
    ],
)
def test_one_bandpass_in_many_forms(text, tmp_path):
    (tmp_path / "band.txt").write_text(text)
    found = read_bandpass(tmp_path / "band.txt")
    np.testing.assert_allclose(found, [[80, 90, 110], [0.5, 1, 0.25]], rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("80 -30\n90 0\n110 -3\n", "in dB"),
        ("80e9 1\n90e9 1\n", "in GHz"),
        ("wavelength response\n3.1 1\n3.4 1\n", "in GHz"),
        ("0.5 80\n1 90\n0.2 110\n", "in order"),
        ("80\n90\n", "one column"),
        ("80 1 0.1\n90 1 0.1\n", "which column"),
    ],
)
def test_what_is_no_bandpass_is_refused(text, message, tmp_path):
    (tmp_path / "band.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        read_bandpass(tmp_path / "band.txt")


def test_a_transfer_function_may_differ_for_polarisation_and_start_at_two(tmp_path):
    (tmp_path / "filter.csv").write_text("P,ell,T\n0.2,2,0\n0.6,3,0.5\n")
    found = read_transfer_function(tmp_path / "filter.csv", 3)
    assert found.tolist() == [[0, 0, 0, 0.5], [0.2, 0.2, 0.2, 0.6]]


def test_equatorial_hits_give_the_depth_on_a_galactic_patch(public_data):
    folder = public_data / "ground"
    hits, patch = folder / "norm_nHits_SA_35FOV.fits", folder / "patch_nside_64.fits"
    noise = {"uk_arcmin": 3, "hits": hits}
    instrument = build_instrument(experiment({"nside": 64}, noise=noise, mask={"path": patch}), {})
    variance = instrument.noise_sketch(instrument.channels[0])[0][0, instrument.mask]
    directions = hp.pix2ang(64, np.flatnonzero(instrument.mask), nest=True)
    expected = hp.get_interp_val(hp.read_map(hits), *hp.Rotator(coord="GC")(*directions))
    found = (3 / hp.nside2resol(64, arcmin=True)) ** 2 / variance
    assert np.std(found - expected / expected.mean()) < 0.04
    assert found.mean() == pytest.approx(1)
