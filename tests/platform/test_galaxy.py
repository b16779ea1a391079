"""From an experiment behind the Galaxy to an estimate, a refusal and a figure."""

import numpy as np
import pytest

import cmbforge
from cmbforge.platform.assembly import build_simulator

pytestmark = pytest.mark.slow

GHZ = [30, 60, 100, 150, 220, 350]
EXPERIMENT = {
    "sky": {"fields": "QU", "nside": 8, "priors": {"r": [0, 0.2]}, "nuisance": {"a_lens": [0, 1]}},
    "instrument": {
        "channels": [{"frequency_ghz": ghz, "noise": {"uk_arcmin": 4}} for ghz in GHZ],
        "mask": {"galactic_cut_deg": 20},
        "foregrounds": [{"model": "galaxy", "layers": 1, "nuisance": {"dust_index_rms": 0.03}}],
    },
    "data": {"train": 400, "val": 200, "test": 200, "keep": "summaries"},
    "model": {"name": "cleaning", "width": 16},
    "training": {"epochs": 80, "learning_rate": 0.01, "weight_decay": 0.1},
    "evaluation": {"classical": False},
}
FACTS = {"unit": "uK", "ordering": "nested"}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return cmbforge.run(EXPERIMENT, tmp_path_factory.mktemp("galaxy") / "run")


@pytest.fixture(scope="module")
def model(result):
    return cmbforge.load_model(result.folder)


@pytest.fixture(scope="module")
def skies(model):
    return build_simulator(model.experiment, model.tables).simulate(77, "test", range(100))


def refusals(model, maps):
    found = cmbforge.predict(model, maps, **FACTS)
    return [each.messages[0] for each in found if not each.in_distribution]


def test_it_learns_r_with_intervals_that_hold(result):
    scores = result.metrics["estimators"]["network"]["r"]
    assert scores["r2"] > 0.7
    assert scores["coverage_68"] == pytest.approx(0.68, abs=0.1)


def test_honest_skies_get_an_estimate(model, skies):
    assert len(refusals(model, skies.maps)) <= 5


def test_a_line_in_one_channel_is_refused_and_named(model, skies):
    maps = skies.maps.copy()
    maps[:, 4:6] += 0.01 * maps[::-1, 10:12]
    messages = refusals(model, maps)
    assert len(messages) > 90
    assert sum("100 GHz" in own and "ℓ = " in own for own in messages) > 0.7 * len(messages)


def test_channels_in_the_wrong_order_are_refused(model, skies):
    assert len(refusals(model, skies.maps[:20, [0, 1, 2, 3, 6, 7, 4, 5, 8, 9, 10, 11]])) == 20


def test_the_cleaned_spectrum_is_the_true_one_within_its_error_bars(model, skies):
    sky, inspector = build_simulator(model.experiment, model.tables).sky, model.inspector
    values = {"r": skies.parameters[:, 0], "a_lens": skies.nuisances[:, 0]}
    truth = np.einsum("nlff->nfl", sky.spectra(values))
    found = model.estimator.network.channel_factors(
        model.estimator.network.summarise(None, inspector.for_network(skies.maps))
    )
    powers, errors = inspector.spectrum(found, truth)
    ell, weights = np.arange(24), 2 * np.arange(24) + 1
    inside = (ell >= found.edges[:-1, None]) & (ell < found.edges[1:, None])
    pulls = (powers - truth @ (inside * weights).T / (inside @ weights)) / errors
    assert np.abs(pulls.mean(axis=(0, 2))).max() < 0.15
    assert np.median(np.abs(pulls)) == pytest.approx(0.65, abs=0.15)


def test_the_plot_shows_b_against_lensing_and_tensors(model, skies, tmp_path):
    draws = {"network": model.posterior(skies.maps[0], **FACTS).sample(100)["r"][:, None]}
    figure = model.inspector.figure(model.experiment, model.tables, skies.maps[0], draws)
    (panel,) = [axes for axes in figure.axes if "BB" in axes.get_ylabel()]
    labels = [text.get_text().split(",")[0] for text in panel.get_legend().get_texts()]
    assert labels == ["model", "lensing", "tensors", "cleaned"]
    cmbforge.predict(model, 3 * skies.maps[:1], plot=tmp_path, **FACTS)
    assert len(list(tmp_path.glob("*.png"))) == 1


def test_it_trains_on_a_users_own_arrays(skies, tmp_path):
    settings = {"model": {"name": "cleaning"}, "training": {"epochs": 2}}
    maps, parameters = skies.maps, {"r": skies.parameters[:, 0]}
    model = cmbforge.fit(maps, parameters, experiment=EXPERIMENT | settings, **FACTS)
    model.save(tmp_path)
    assert len(refusals(cmbforge.load_model(tmp_path), 30 * maps[:3])) == 3


@pytest.mark.parametrize("preset", ["r-ground", "r-space"])
def test_a_preset_for_r_has_the_lensing_b_that_a_real_sky_has(preset):
    simulator = build_simulator(cmbforge.load_experiment(preset, ["sky.nside=4"]))
    values = {"tau": 0.054, "r": 0.0, "a_lens": 1.0}
    spectra = simulator.sky.spectra({name: np.array([own]) for name, own in values.items()})
    assert spectra[0, 10, -1, -1] == pytest.approx(1.9e-6, rel=0.15)  # as 5 µK·arcmin of noise
