import pytest

from cmbforge.platform.cli.output import print_forecast
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.forecast import forecast
from cmbforge.simulations.errors import InputError


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ("tau=[0, 0.1]", r"tau = 0 .* tau within \[0.01, 0.2\]"),
        ("tau=[0.0015, 0.1]", r"tau = 0.0015 .* tau within"),
        ("tau=[0.03, 1]", r"tau = 1 .* tau within"),
        ("ombh2=[0.001, 0.03]", r"ombh2 = 0.001.* ombh2 within"),
        ("r=[-0.01, 0.01]", r"r = -0.01.* r within \[0, 1\]"),
    ],
)
def test_an_edge_that_camb_cannot_solve_is_named_before_it_runs(prior, message, capfd):
    with pytest.raises(InputError, match=message):
        forecast(load_experiment("tau", [f"sky.priors.{prior}"]))
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["planck-amplitude", "fnl-quick"])
def test_camb_shows_its_progress_from_the_start(preset, capfd, empty_cache):
    forecast(load_experiment(preset, ["sky.nside=4"]))
    printed, progress = capfd.readouterr()
    first, *_, last = progress.splitlines()
    steps = 12 if preset == "fnl-quick" else 1
    assert (printed, first[:12]) == ("", "Running CAMB")
    assert f" 0/{steps} " in first
    assert f" {steps}/{steps} " in last


@pytest.mark.slow
def test_a_forecast_without_a_figure_says_why(capsys):
    found = forecast(load_experiment("fnl-quick", ["sky.nside=2", "sky.lmax=11"]))
    print_forecast(found)
    assert found.fisher_sigma == {"fnl": None}
    assert "no Fisher bound, as the multipoles from 6 to 11 alias" in capsys.readouterr().out
