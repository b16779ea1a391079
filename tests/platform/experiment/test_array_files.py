"""An array in an experiment means what a file of it does."""

from pathlib import Path

import healpy as hp
import numpy as np
import pytest

from cmbforge import InputError, load_experiment
from cmbforge.platform.assembly import build_instrument, build_mask, build_simulator, map_target

BASE = {"sky": {"model": "peak", "nside": 4, "priors": {"ell_p": (3, 6)}}}
ELL = np.arange(12)
BEAM = hp.gauss_beam(np.radians(10), 11)
NORTH = hp.pix2vec(4, np.arange(192))[2] > 0


def test_a_mask_is_known_by_its_contents():
    def with_mask(mask):
        return load_experiment(BASE, {"instrument.mask": {"path": mask, "ordering": "ring"}})

    experiment = with_mask(NORTH)
    np.testing.assert_array_equal(build_mask(experiment, {}), hp.reorder(NORTH, r2n=True))
    assert experiment == with_mask(NORTH.copy()) != with_mask(~NORTH)
    assert Path(experiment.instrument.mask.path).parent.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "table",
    [BEAM, list(BEAM), np.c_[ELL, BEAM], np.array([ELL, BEAM]), {"path": {"T": BEAM, "P": BEAM}}],
)
def test_a_beam(table):
    experiment = load_experiment(BASE, {"instrument.beam_table": table})
    np.testing.assert_allclose(map_target(experiment, {}).transfer[0, 0], BEAM)


def test_a_spectrum():
    cl = np.r_[0, 0, 6000 / (ELL * (ELL + 1))[2:]]
    spectrum = {"path": {"TT": cl}, "kind": "Cl", "unit": "uK^2"}
    sky = {"nside": 4, "priors": {"amplitude": (0.5, 1.5)}, "spectrum": spectrum}
    spectra = build_simulator(load_experiment({"sky": sky})).sky.spectra({"amplitude": np.ones(1)})
    np.testing.assert_allclose(spectra.reshape(-1, 12)[0], cl)


def test_a_variance_map_of_one_channel(rng):
    variance = {"path": 1.0 + 8 * NORTH, "unit": "uK^2", "ordering": "ring"}
    channels = [{"noise": {"sigma": 1}}, {"noise": {"variance_map": variance}}]
    instrument = build_instrument(load_experiment(BASE, {"instrument.channels": channels}), {})
    (noise,) = instrument.channels[1].noise
    drawn = noise.draw("train", np.arange(2000), rng=rng).var(axis=(0, 1))
    np.testing.assert_allclose(drawn, hp.reorder(variance["path"], r2n=True), rtol=0.15)


def test_half_rings_are_two_files(rng):
    halves = rng.standard_normal((2, 192))
    sections = [{"path": half, "unit": "uK", "ordering": "ring"} for half in halves]
    for given in (sections, halves, list(halves)):
        files = load_experiment(BASE, {"instrument.noise.half_rings": given}).input_paths()
        np.testing.assert_array_equal([np.load(path) for path in files.values()], halves)


def test_an_array_of_objects_is_refused():
    with pytest.raises(InputError, match="plain real numbers"):
        load_experiment(BASE, {"instrument.mask.path": np.full(192, None)})
