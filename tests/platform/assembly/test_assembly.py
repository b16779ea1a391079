"""Instruments whose parts come from users' files."""

import healpy as hp
import numpy as np
import pytest

from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.galaxy.emission import frequency_scaling

NSIDE, CELLS = 4, 192
RING_VARIANCE = np.linspace(1, 9, CELLS)


def simulator_with(*changes, tables=None):
    return build_simulator(load_experiment("peak-t", [f"sky.nside={NSIDE}", *changes]), tables)


def added_by(*changes, count=3000):
    """What the settings add to the same skies, in RING order, `(sample, channel, cell)`."""
    plain, changed = (
        s.simulate(1, "train", range(count)).maps
        for s in (simulator_with(), simulator_with(*changes))
    )
    return (changed - plain)[..., hp.ring2nest(NSIDE, np.arange(CELLS))]


def test_a_variance_map_and_a_covariance_in_kelvin_give_that_noise(tmp_path):
    hp.write_map(tmp_path / "v.fits", 1e-12 * RING_VARIANCE, column_units="K^2", dtype=float)
    np.save(tmp_path / "c.npy", np.diag(1e-12 * RING_VARIANCE))
    for setting in (
        f"variance_map={tmp_path / 'v.fits'}",
        f"covariance={{path: {tmp_path / 'c.npy'}, unit: K, ordering: ring}}",
    ):
        measured = added_by(f"instrument.noise.{setting}")[:, 0].var(axis=0)
        np.testing.assert_allclose(measured, RING_VARIANCE, rtol=0.12)


def test_inverse_variances_and_hit_counts_give_that_noise(tmp_path):
    weights, hits = tmp_path / "weights.fits", tmp_path / "hits.fits"
    hp.write_map(weights, 1e12 / RING_VARIANCE, column_units="1/K^2", dtype=float)
    hp.write_map(hits, 3600 / RING_VARIANCE, column_names=["HITS"], dtype=float)
    sigma = np.mean(1 / RING_VARIANCE) ** -0.5
    for setting in (f"inverse_variance_map: {weights}", f"hits: {hits}, sigma: {sigma}"):
        measured = added_by(f"instrument.noise={{{setting}}}")[:, 0].var(axis=0)
        np.testing.assert_allclose(measured, RING_VARIANCE, rtol=0.12)
    with pytest.raises(InputError, match="inverse_variance_map"):
        simulator_with(f"instrument.noise.variance_map={weights}")


def test_tables_take_their_columns_and_unit_from_the_experiment(tmp_path):
    ell, path = np.arange(12), tmp_path / "table.txt"
    np.savetxt(path, np.transpose([0.9**ell, np.full(12, 3e-12), ell]))
    table = f"{{path: {path}, kind: Cl, unit: K^2, columns: [skip, TT, ell]}}"
    simulator = simulator_with(
        f"sky={{model: cmb, priors: {{amplitude: [0.5, 1.5]}}, spectrum: {table}}}",
        f"instrument.noise.spectrum={table}",
        f"instrument.beam_table={{path: {path}, columns: [T, skip, ell]}}",
        tables=(tables := {}),
    )
    np.testing.assert_allclose(simulator.instrument.channels[0].transfer[0], 0.9**ell)
    np.testing.assert_allclose([tables["spectra"][2:, 0, 0], tables["noise/0"][0, 2:]], 3)


def test_a_knee_and_a_table_of_it_give_the_same_spectrum(tmp_path):
    ell = np.arange(8)
    expected = 4 * np.pi / CELLS * (1 + (5 / ell.clip(1)) ** 2)
    np.savetxt(tmp_path / "n.txt", np.transpose([ell, expected]), header="ell TT")
    for setting in (
        "{sigma: 1, knee: 5, slope: 2}",
        f"{{spectrum: {{path: {tmp_path / 'n.txt'}, kind: Cl}}}}",
    ):
        simulator = simulator_with("sky.lmax=7", f"instrument.noise={setting}")
        parts = simulator.instrument.channels[0].noise
        rng = np.random.default_rng(0)
        noise = sum(part.draw("train", np.arange(1500), rng=rng) for part in parts)
        measured = np.mean([hp.anafast(hp.reorder(n[0], n2r=True), lmax=7) for n in noise], axis=0)
        np.testing.assert_allclose(measured[1:], expected[1:], rtol=0.12)


def test_a_flat_spectrum_is_white_noise_beyond_lmax_too(tmp_path):
    np.savetxt(tmp_path / "n.txt", [[ell, 4 * np.pi / CELLS] for ell in range(12)], header="ell TT")
    noise = added_by(f"instrument.noise.spectrum={{path: {tmp_path / 'n.txt'}, kind: Cl}}")
    np.testing.assert_allclose(np.cov(noise[:, 0].T), np.eye(CELLS), atol=0.12)


def test_half_rings_give_the_noise_of_their_mean(tmp_path, rng):
    sky = 50 * rng.standard_normal(12 * 32**2)
    for half in "12":
        hp.write_map(tmp_path / f"{half}.fits", sky + rng.normal(0, 8, sky.size), column_units="uK")
    halves = f"instrument.noise.half_rings=[{tmp_path / '1.fits'}, {tmp_path / '2.fits'}]"
    instrument = simulator_with("sky.nside=16", halves).instrument
    variance, excess = instrument.noise_sketch(instrument.channels[0])
    spectrum = excess[0] + variance.mean() * 4 * np.pi / variance.size

    assert spectrum[10:].mean() == pytest.approx(4 * np.pi * 32 / sky.size, rel=0.1)


def test_a_foreground_is_scaled_to_each_channel(tmp_path):
    height = hp.pix2vec(NSIDE, np.arange(CELLS))[2]
    hp.write_map(tmp_path / "dust.fits", height, column_units="mK_CMB")
    added = added_by(
        "instrument.channels=[{frequency_ghz: 100}, {frequency_ghz: 353}]",
        f"instrument.foregrounds=[{{path: {tmp_path / 'dust.fits'}, frequency_ghz: 353}}]",
        "instrument.foregrounds.0.model=template",
        "instrument.foregrounds.0.amplitude=0.5",
        count=1,
    )
    expected = 500 * np.outer([frequency_scaling("dust", 353, 100), 1], height)
    np.testing.assert_allclose(added[0], expected, atol=1e-3)


def test_a_pixel_window_needs_no_network_and_no_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr("socket.getaddrinfo", lambda *_, **__: pytest.fail("a host was looked up"))
    transfer = simulator_with("instrument.pixel_window=true").instrument.channels[0].transfer

    assert transfer[0, 0] == pytest.approx(1) and 0.5 < transfer[0, -1] < 0.8
    assert list(tmp_path.iterdir()) == []


def test_tables_rebuild_the_simulator_without_the_files(tmp_path):
    mask, beam = tmp_path / "mask.fits", tmp_path / "beam.txt"
    hp.write_map(mask, 1.0 * (np.arange(CELLS) > 50))
    np.savetxt(beam, np.transpose([np.arange(12), 0.9 ** np.arange(12)]), header="ell T")
    changes, tables = (f"instrument.mask.path={mask}", f"instrument.beam_table={beam}"), {}
    first = simulator_with(*changes, tables=tables).simulate(1, "val", range(3))
    mask.unlink(), beam.unlink()
    again = simulator_with(*changes, tables=tables).simulate(1, "val", range(3))

    np.testing.assert_array_equal(first.maps, again.maps)
    assert np.count_nonzero(first.maps[0]) == CELLS - 51


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["sky.model=peek"], "did you mean 'peak'"),
        (["sky.fields=QU"], "ell_p_e and ell_p_b"),
        (["sky={model: cmb, priors: {tua: [0, 1]}}"], "did you mean 'tau'"),
        (["sky={model: cmb, priors: {amplitude: [-1, 1]}}"], "above 0"),
        (["sky.model=fractions:Fraction"], "is no sky model"),
        (["instrument.noise.hits=hits.fits"], "give the depth"),
        (["instrument.mask.fsky=0.001"], "keeps only 0 cells"),
    ],
)
def test_mistakes_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        simulator_with(*changes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("foregrounds.0.frequency_ghz=150", "says 353 GHz"),
        ("foregrounds.0.index=-3.1", "emission: synchrotron"),
        ("frequency_ghz=150e9", "give it in GHz"),
    ],
)
def test_a_foreground_that_would_be_scaled_wrongly_is_refused(tmp_path, change, message):
    path = tmp_path / "dust.fits"
    hp.write_map(path, RING_VARIANCE, column_units="uK", extra_header=[("FREQ", 353)])
    dusty = (
        f"instrument={{frequency_ghz: 150, foregrounds: [{{path: {path}, frequency_ghz: 353}}]}}"
    )
    with pytest.raises(InputError, match=message):
        simulator_with(dusty, f"instrument.{change}")
