"""The posterior object, around densities that are known in closed form."""

import sys

import numpy as np
import pytest
from scipy import stats

from cmbforge.platform.models.wording import statement
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.priors.normal import Normal


@pytest.fixture
def pair(posterior_of):
    return posterior_of({"tau": (0.03, 0.08), "r": (0, 0.04)}, [(0.054, 0.002), (0, 0.0016)])


@pytest.mark.parametrize("level", [0.1, 0.68, 0.95, 0.9973, 0.9999])
def test_intervals_and_limits_at_any_level(pair, level):
    tau, r = stats.norm(0.054, 0.002), stats.halfnorm(0, 0.0016)
    assert pair.interval("tau", level) == pytest.approx(tau.interval(level), abs=3e-5)
    assert pair.lower_limit("tau", level) == pytest.approx(tau.isf(level), abs=3e-5)
    assert pair.upper_limit("r", level) == pytest.approx(r.ppf(level), abs=3e-5)


def test_it_shows_a_measurement_and_a_limit(pair):
    assert pair.parameters["r"]["upper_limit_95"] == pytest.approx(pair.upper_limit("r"))
    assert "upper_limit_95" not in pair.parameters["tau"]
    assert repr(pair).splitlines()[1:] == [
        "  tau = 0.0540 ± 0.0020  (68%: 0.0520 to 0.0560; 95%: 0.0501 to 0.0579)",
        "  r < 0.0031 (95%)",
        "  sky: r is piled against 0; read it as an upper limit.",
    ]


def test_its_html_is_escaped(posterior_of):
    html = posterior_of({"<b>": (0, 1)}, [(0, 0.1)], source="<script>")._repr_html_()
    assert "<script>" not in html and "<b>" not in html and "&lt; 0.20 (95%)" in html


@pytest.mark.parametrize(
    ("prior", "normal", "said", "words"),
    [
        ((0, 1), (1, 0.05), "> 0.90 (95%)", "edge at 1; read it as a limit, or train with a wider"),
        (Normal(1, 0.1), (0.55, 0.02), "< 0.618 (95%)", "at 0.6; read it as a limit, or train"),
        ((0, 1), (0.3, 2), "= 0.50 ±", "has no upper limit; train with a wider prior"),
    ],
)
def test_an_edge_that_is_not_physical_asks_for_a_wider_prior(
    posterior_of, prior, normal, said, words
):
    posterior = posterior_of({"x": prior}, [normal])
    assert statement(posterior.parameters["x"]).startswith(said)
    assert sum(words in message for message in posterior.messages) == 1


@pytest.mark.parametrize(
    ("prior", "normal", "is_all_prior"),
    [
        (Normal(0, 0.02, (0, None)), (0, 0.0195), True),
        (Normal(0, 0.02, (0, None)), (0, 0.015), False),
        (Normal(2000, 3000), (1958, 2963), True),
        (Normal(2000, 3000), (1000, 2963), False),
    ],
)
def test_figures_that_are_only_the_priors_are_called_so(posterior_of, prior, normal, is_all_prior):
    messages = posterior_of({"x": prior}, [normal]).messages
    assert any("are the prior's" in message for message in messages) == is_all_prior


def test_the_truth_is_marked_on_a_plot_of_one_parameter(posterior_of):
    (panel,) = posterior_of({"x": (0, 1)}, [(0.5, 0.1)]).plot({"x": 0.4}).axes
    assert [0.4, 0.4] in [list(line.get_xdata()) for line in panel.lines]


def test_the_lower_edge_of_a_log_uniform_prior_is_not_physical(posterior_of):
    (message,) = posterior_of({"r": LogUniform(1e-3, 1)}, [(0, 1e-3)]).messages
    assert "its limit moves with that edge" in message


def test_fills_are_pooled_as_a_mixture(posterior_of, rng):
    posterior = posterior_of({"x": (-9, 9)}, [(-1, 0.5)], [(2, 1)])
    fills, x = stats.norm([[-1], [2]], [[0.5], [1]]), np.linspace(-3, 5, 9)
    np.testing.assert_allclose(np.exp(posterior.log_prob({"x": x})), fills.pdf(x).mean(axis=0))
    assert posterior.mean["x"] == pytest.approx(0.5, abs=0.005)
    assert posterior.sigma["x"] == pytest.approx(np.sqrt(0.625 + 2.25), abs=0.005)
    first = posterior.sample(4001, rng=rng)["x"][:1000]
    assert stats.kstest(first, lambda x: fills.cdf(x).mean(axis=0)).pvalue > 0.01


def test_draws_go_back_into_the_density_by_name_or_as_an_array(pair):
    draws = pair.sample(7, rng=1)
    array = np.asarray(draws)
    np.testing.assert_array_equal(array, np.column_stack([draws["tau"], draws["r"]]))
    tau, r = stats.norm(0.054, 0.002), stats.halfnorm(0, 0.0016)
    for points in (draws, array):
        np.testing.assert_allclose(
            pair.log_prob(points), tau.logpdf(draws["tau"]) + r.logpdf(draws["r"])
        )
    np.testing.assert_array_equal(array, pair.sample(7, rng=1))
    assert not np.array_equal(pair.sample(7), pair.sample(7))


def test_the_density_broadcasts_and_ends_at_the_bounds(pair):
    grid = pair.log_prob({"r": [[-1e-9], [0], [0.05]], "tau": [0.05, np.inf]})
    assert np.isfinite(grid).tolist() == [[False, False], [True, False], [False, False]]
    assert (grid[[0, 2]] == -np.inf).all()
    assert type(pair.log_prob({"tau": 0.05, "r": 0})) is float
    assert np.isnan(pair.log_prob({"tau": np.nan, "r": 0}))


def test_the_likelihood_has_the_prior_divided_out(posterior_of):
    variance = 1 / (0.05**-2 + 0.1**-2)
    peak = variance * (0.91 / 0.05**2 + 1.05 / 0.1**2)
    posterior = posterior_of({"amplitude": Normal(1.05, 0.1)}, [(peak, variance**0.5)])
    values = np.linspace(0.7, 1.4, 8)
    offsets = posterior.log_likelihood({"amplitude": values}) - stats.norm.logpdf(
        values, 0.91, 0.05
    )
    assert np.ptp(offsets) < 1e-9
    assert posterior.log_likelihood({"amplitude": 0.64}) == -np.inf


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda p: p.log_prob({"tau": 0.05}), "r has no value"),
        (lambda p: p.log_likelihood({"tau": 0.05, "r": 0, "tua": 1}), "did you mean 'tau'"),
        (lambda p: p.log_prob({"tau": [1, 2], "r": [1, 2, 3]}), "arrays of one shape"),
        (lambda p: p.log_prob({"tau": "low", "r": 0}), "give numbers"),
        (lambda p: p.log_prob(np.zeros((2, 3))), r"\(..., 2\)"),
        (lambda p: p.interval("ns"), "no parameter 'ns'"),
        (lambda p: p.interval("tau", 95), "such as 0.95"),
        (lambda p: p.upper_limit("r", 1), "such as 0.95"),
        (lambda p: p.sample(0), "1 or more"),
        (lambda p: p.plot({"ns": 1}), "no parameter 'ns'"),
    ],
)
def test_a_mistake_is_named(pair, mistake, words):
    with pytest.raises(InputError, match=words):
        mistake(pair)


def test_getdist_gets_the_ranges_the_labels_and_the_density(pair):
    chain = pair.to_getdist()
    assert [name.label for name in chain.paramNames.names] == [r"\tau", "r"]
    assert (chain.getLower("r"), chain.getUpper("tau")) == (0, 0.08)
    np.testing.assert_allclose(chain.loglikes, -pair.log_prob(chain.samples))
    limit = chain.getMargeStats().parWithName("r").limits[1]
    assert limit.onetail_upper
    assert limit.upper == pytest.approx(pair.upper_limit("r"), rel=0.005)


def test_without_getdist_the_extra_is_named(pair, monkeypatch):
    monkeypatch.setitem(sys.modules, "getdist", None)
    with pytest.raises(ModuleNotFoundError, match=r"cmbforge\[cobaya\]"):
        pair.to_getdist()


def test_the_triangle_has_a_panel_for_each_pair(posterior_of, pair, tmp_path):
    figure = pair.plot({"tau": 0.07})
    figure.savefig(tmp_path / "triangle.png", dpi=30)
    joint = figure.axes[2]
    assert (joint.get_xlabel(), joint.get_ylabel()) == (r"$\tau$", "$r$")
    assert joint.get_xlim()[1] >= 0.07 and joint.get_ylim()[1] < 0.01
    assert posterior_of({"r": LogUniform(0.1, 9)}, [(3, 1)]).plot().axes[0].get_xscale() == "log"


def test_a_posterior_with_no_width_gets_a_plot_and_no_limit(posterior_of):
    posterior = posterior_of({"x": (1, 2)}, [(1.01, 1e-30)])
    assert "upper_limit_95" not in posterior.parameters["x"]
    assert posterior.plot().axes[0].get_xlim() == (1, 2)
