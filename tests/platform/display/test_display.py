"""What a notebook shows: short, true, and with the user's text escaped."""

import numpy as np

import cmbforge

SMALL = {"sky.nside": 4, "data": {"train": 8, "val": 2, "test": 3}}


def test_an_experiment_shows_what_is_not_at_its_default():
    experiment = cmbforge.load_experiment("peak-t", SMALL | {"instrument.mask.path": "<b>.fits"})
    assert "data: train=8, val=2, test=3" in repr(experiment) == str(experiment)
    assert "checkpoint_seconds" not in repr(experiment)
    assert "&lt;b&gt;.fits" in experiment._repr_html_()


def test_a_store_and_a_run_show_their_place(tmp_path):
    store = cmbforge.simulate(cmbforge.load_experiment("peak-t", SMALL), tmp_path / "<b>")
    run = cmbforge.RunFolder.at(tmp_path / "<b>")
    assert "nside=4" in repr(store) and "not trained" in repr(run)
    for shown in (store, run):
        assert "&lt;b&gt;" in shown._repr_html_() and len(repr(shown)) < 600


def test_measured_noise_shows_its_depth(rng):
    cell_arcmin = np.rad2deg(np.sqrt(4 * np.pi / 12288)) * 60
    halves = rng.normal(0, 2**0.5 * 50 / cell_arcmin, (2, 12288))
    words = repr(cmbforge.measure_noise(*halves, unit="uK", ordering="ring")).split()
    assert abs(float(words[words.index("TT") + 1]) - 50) < 3
