import numpy as np
import pytest
from scipy.special import ndtri

from cmbforge.analysis.figures.accuracy import bias_figure, truth_figure
from cmbforge.analysis.side_by_side import evaluate
from cmbforge.platform.reports.parameter_view import ParameterView
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.priors.normal import Normal
from cmbforge.simulations.samples import ChunksInMemory, Samples

PRIORS = Priors({"r": LogUniform(1e-3, 1), "x": Normal(1, 0.5)})


@pytest.fixture
def found(rng):
    """Every estimate is a tenth too high."""
    truth = PRIORS.draw(5000, rng=rng)
    test = ChunksInMemory([Samples(np.ones((5000, 1, 12)), truth, np.arange(5000))])
    return evaluate(test, PRIORS, lambda maps: 1.1 * truth, None)


def test_bins_are_tenths_of_the_prior(found):
    bins, middles = found.metrics()["against_truth"]["network"], np.arange(0.05, 1, 0.1)
    assert bins["r"]["truth"] == pytest.approx(10 ** (3 * middles - 3))
    assert bins["r"]["bias"] == pytest.approx(0.1 * 10 ** (3 * middles - 3), rel=0.06)
    assert bins["x"]["truth"] == pytest.approx(1 + 0.5 * ndtri(middles), abs=1e-3)


def test_tables_name_the_prior_and_give_no_percent_error_where_it_reaches_zero(found):
    r, x = ParameterView(found).full_tables(found.metrics())
    assert r.caption == "Log-uniform from 0.001 to 1."
    assert x.caption == "Normal, 1 ± 0.5, from -1 to 3."
    assert (r.rows[1][0], x.rows[1][0]) == ("mean error [%]", "MAE")


def test_only_a_logarithmic_prior_gets_logarithmic_axes(found):
    assert [axes.get_yscale() for axes in truth_figure(found).axes] == ["log", "linear"]
    assert [axes.get_xscale() for axes in bias_figure(found).axes] == ["log"] * 2 + ["linear"] * 2
