"""Maps that differ from a model's own are refused, or get intervals that hold the truth."""

import healpy as hp
import numpy as np
import pytest

from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import load_experiment, validate_experiment
from cmbforge.platform.files.maps import MapOptions
from cmbforge.platform.models.trained import load_model
from cmbforge.platform.predict import predict
from cmbforge.platform.run import run
from cmbforge.simulations.sphere.pixel_window import pixel_window

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]

ELL = np.arange(48)
POWER = 100 * (ELL > 1) / (ELL + 1.0) ** 2


@pytest.fixture
def experiment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("cl.txt", np.transpose([ELL, POWER, POWER]), header="ell TT EE")
    spectrum = {"path": str(tmp_path / "cl.txt"), "kind": "Cl"}
    return validate_experiment(
        {
            "sky": {"nside": 8, "priors": {"amplitude": [0.5, 1.5]}, "spectrum": spectrum},
            "data": {"train": 4000, "val": 1000, "test": 300},
            "model": {"filters": 8, "width": 16, "depth": 1},
            "evaluation": {"classical": False},
        }
    )


def outcomes(maps, truths, options):
    """The shares of maps that are refused, and that get a 95% interval without their truth."""
    np.save("maps.npy", maps)
    found = [each.parameters for each in predict("run", "maps.npy", options)]
    intervals = [own["amplitude"]["interval_95"] if own else (0, np.inf) for own in found]
    low, high = np.transpose(intervals)
    return found.count(None) / len(found), np.mean((truths < low) | (truths > high))


def test_another_knee_or_a_taper_is_refused_or_covered(experiment):
    noisy = load_experiment(experiment, ["sky.fields=QU", "instrument.noise={sigma: 3, knee: 15}"])
    run(noisy, "run")
    height = np.abs(hp.pix2vec(8, np.arange(768), nest=True)[2])

    def given(knee, taper):
        other = build_simulator(load_experiment(noisy, [f"instrument.noise.knee={knee}"]))
        samples = other.simulate(2, "test", range(300))
        return outcomes(taper * samples.maps, samples.parameters[:, 0], MapOptions("uK", "nested"))

    assert given(15, 1)[0] < 0.02
    for knee, taper in [(27, 1), (15, np.clip(height / 0.2, 0.1, 1))]:
        assert given(knee, taper)[1] < 0.1


def test_the_error_bar_holds_for_a_finer_map_under_a_wide_beam(experiment, rng):
    wide = "instrument={beam_arcmin: 1200, mask: {galactic_cut_deg: 20}, regularising_noise: 0.1}"
    run(load_experiment(experiment, [wide]), "run")
    truths = rng.uniform(0.5, 1.5, 120)
    ell, m = hp.Alm.getlm(47)
    real, imaginary = rng.standard_normal((2, len(truths), len(ell)))
    alms = np.where(m > 0, (real + 1j * imaginary) / 2**0.5, real)
    alms *= np.sqrt(np.outer(truths, POWER[ell])) * pixel_window(16, 47)[0, ell]
    maps = [[hp.alm2map(alm, 16, fwhm=np.radians(4))] for alm in alms]
    refused, missed = outcomes(maps, truths, MapOptions("uK", "ring", beam_arcmin=240))
    assert refused < 0.03 and missed < 0.1


def test_a_map_gets_its_regularising_noise_once_and_is_weighted_once(experiment):
    wide = load_experiment(experiment, ["instrument={beam_arcmin: 1500, regularising_noise: 0.3}"])
    run(wide, "run")
    for noise in (0, 0.3):
        given = load_experiment(wide, [f"instrument.regularising_noise={noise}"])
        samples = build_simulator(given).simulate(2, "test", range(300))
        refused, missed = outcomes(samples.maps, samples.parameters.T, MapOptions("uK", "nested"))
        assert refused < 0.02 and missed < 0.1

    model, weighted = load_model("run"), []
    model.estimator.network.weighting.register_forward_pre_hook(lambda _, x: weighted.extend(*x))
    predict(model, "maps.npy", MapOptions("uK", "nested"))
    assert len(weighted) == 301 and model.inspector.weigher.wiener is None  # with the noise itself
