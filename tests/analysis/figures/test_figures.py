import base64
import io
import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread

from cmbforge.analysis.figures.prediction import prediction_figure
from cmbforge.analysis.figures.sky import draw_map, map_figure, spectrum_figure
from cmbforge.analysis.scoring.examples import example_of
from cmbforge.analysis.side_by_side import evaluate
from cmbforge.platform.reports.page import render_report
from cmbforge.platform.reports.parameter_view import ParameterView
from cmbforge.platform.reports.score_tables import with_error
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import ChunksInMemory
from cmbforge.simulations.sphere.masks import directions

HISTORY = [{"epoch": 1, "train_loss": 1.0, "val_loss": -0.5, "learning_rate": 1e-3, "seconds": 1.0}]


def titles(page):
    return re.findall('<img alt="([^"]*)"', page)


@pytest.mark.slow
def test_report_is_complete_self_contained_and_escaped(experiment, rng):
    simulator = experiment("QU", bounds={"amplitude": (0.5, 1.5), "tilt": (0, 2)}, sigmas=(1, 1))
    test = ChunksInMemory([simulator.simulate(1, "test", range(60))])
    draws = simulator.priors.draw(60 * 256, rng=rng).reshape(60, 256, 2)
    found = evaluate(test, simulator.priors, lambda maps: draws, simulator, subset=40)
    page = render_report(
        ParameterView(found), title="<b>", history=HISTORY, experiment_yaml="<i>", notes=["<u>"]
    )
    assert found.verdict in page
    assert "network, same maps" in page
    assert not re.search("<b>|<i>|<u>|https?://", page)
    assert {"Coverage", "Joint coverage", "Ranks", "Joint posterior", "Spectra", "Training"} < set(
        titles(page)
    )
    for png in re.findall('base64,([^"]*)', page):
        assert imread(io.BytesIO(base64.b64decode(png))).std() > 0.02


def test_report_of_one_imported_map_and_a_point_estimate(experiment):
    simulator = experiment()
    test = ChunksInMemory([simulator.simulate(1, "test", range(1))])
    found = evaluate(test, simulator.priors, lambda maps: np.ones((1, 1)), None)
    page = render_report(ParameterView(found), title="run", history=[], experiment_yaml="")
    assert titles(page) == ["Estimate against truth", "Errors", "Bias and scatter", "A test map"]
    assert "Do not trust" not in page

    failed = found.metrics() | {"miscalibration": "The intervals are too narrow."}
    page = render_report(
        ParameterView(found), title="run", history=[], experiment_yaml="", metrics=failed
    )
    assert "Do not trust this result.</strong> The intervals are too narrow." in page


@pytest.mark.parametrize("doubts", [False, True])
def test_measured_spectra_follow_theory_with_noise(experiment, doubts):
    simulator = experiment("TQU", nside=8, lmax=15, sigmas=(3, 1))
    if doubts:
        factors = dict.fromkeys(["gain", "noise_level", "beam_width"], (1.5, 1.6))
        instrument, own = simulator.instrument.doubting(**factors), Priors({"b": (4, 5)})
        simulator = replace(simulator, instrument=instrument, sky_nuisances=own)
    example = example_of(simulator.simulate(1, "test", range(32)), simulator)
    pulls = (example.measured / example.theory - 1) * np.sqrt(32 * (np.arange(16) + 0.5))
    assert np.abs(pulls[:, 2:]).max() < 4


def test_maps_have_north_up_and_longitude_to_the_left():
    axes = Figure().add_subplot()
    _, east, north = directions(8)
    draw_map(axes, east + 10 * north, None, "T")
    image = axes.images[-1].get_array()
    row, column = np.array(image.shape) // 2
    assert axes.images[-1].origin == "lower"
    assert image[row + 50, column] > 3
    assert image[row, column - 100] > image[row, column + 100] + 1


def test_prediction_figure_quotes_each_posterior(rng):
    power = np.ones((1, 3))
    posteriors = {"exact": np.tile([[1.0], [2.0]], (50, 1)), "network": np.array([[1.25]])}
    maps, mask = rng.standard_normal((1, 192)), np.arange(192) > 50
    figure = prediction_figure(
        maps, mask, "T", power, power / 2, power * 2, posteriors, ["tau"], band_centres=[2, 4, 8]
    )
    labels = [text.get_text() for text in figure.axes[2].get_legend().get_texts()]
    assert labels == ["exact: 1.5 ± 0.5", "network: 1.25"]


@pytest.mark.slow
def test_figures_show_every_channel(experiment):
    simulator = experiment("QU", sigmas=(1, 2, 3, 4))
    samples = simulator.simulate(1, "test", range(32))
    example, power = example_of(samples, simulator), np.ones((8, 3))
    observed = prediction_figure(
        samples.maps[0],
        np.ones(192, bool),
        "QU",
        power,
        power,
        power,
        {},
        [],
        band_centres=power[0],
    )
    figures = [observed, map_figure(example), spectrum_figure(example)]
    shown = [{axes.get_title() for axes in figure.axes} for figure in figures]
    assert shown[0] == {f"{field}, channel {number}" for field in "QUEB" for number in "1234"}
    assert shown[1] == {f"{field}, channel {number}" for field in "QU" for number in "1234"}
    assert shown[2] == {f"channel {number}" for number in "1234"}
    assert example.measured[-1, 2:8].mean() == pytest.approx(4**2 * 4 * np.pi / 192, rel=0.1)


def test_numbers_are_rounded_to_their_errors():
    assert with_error(0.054321, 0.00204) == "0.0543 ± 0.0020"
    assert with_error(1234.5, 120.0) == "1234 ± 120"
    assert with_error(None, None) == "–"
