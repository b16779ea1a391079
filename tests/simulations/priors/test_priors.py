import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import simpson

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.priors.log_uniform import LogUniform
from cmbforge.simulations.priors.normal import Normal
from cmbforge.simulations.priors.uniform import Uniform

numbers, widths = st.floats(-10, 10), st.floats(0.01, 10)
any_prior = st.one_of(
    st.builds(lambda low, width: Uniform(low, low + width), numbers, widths),
    st.builds(lambda low, width: LogUniform(low, low * (1 + width)), widths, widths),
    st.builds(Normal, numbers, widths),
    st.builds(
        lambda m, s, low, w: Normal(m, 1 + s, (low, low + w)), numbers, widths, numbers, widths
    ),
)


@given(any_prior)
def test_the_density_the_quantiles_and_the_moments_agree(prior):
    def moment(power, top=prior.bounds[1]):
        x = np.linspace(prior.bounds[0], top, 4001)[1:-1]
        standard = (x - prior.mean) / prior.sigma
        return simpson(standard**power * np.exp(prior.log_density(x)), x=x)

    assert [moment(0), moment(1), moment(2)] == pytest.approx([1, 0, 1], abs=0.03)
    assert moment(0, prior.quantile(0.3)) == pytest.approx(0.3, abs=0.003)
    assert prior.share_below(prior.centre) == pytest.approx(0.5)
    assert np.all(prior.log_density(np.add(prior.bounds, [-1e-6, 1e-6])) == -np.inf)


def test_draws_have_the_closed_forms(rng):
    priors = Priors(
        {"a": Normal(1.05, 0.1), "b": Normal(0, 2, (0, 100)), "c": LogUniform(1e-4, 1), "d": (2, 3)}
    )
    a, b, c, d = priors.draw(40_000, rng=rng).T

    assert (a.mean(), a.std()) == pytest.approx((1.05, 0.1), abs=0.002)
    assert b.mean() == pytest.approx(2 * np.sqrt(2 / np.pi), rel=0.02) and b.min() >= 0
    assert np.histogram(np.log10(c), range(-4, 1))[0] == pytest.approx(10_000, rel=0.03)
    assert (d.min(), d.max()) == pytest.approx((2, 3), abs=1e-3)
    assert priors.bounds["a"] == pytest.approx((0.65, 1.45))


def test_uniform_priors_draw_what_numpy_does():
    drawn = Priors({"a": (0.03, 0.08), "b": (5, 20)}).draw(100, rng=np.random.default_rng(1))
    assert np.array_equal(drawn, np.random.default_rng(1).uniform([0.03, 5], [0.08, 20], (100, 2)))


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        (Normal, (1, 0), "make it positive"),
        (Normal, (1, 1, (2, 1)), "low below high"),
        (LogUniform, (-4, -1), "not their logarithms"),
    ],
)
def test_an_impossible_prior_is_named(kind, values, message):
    with pytest.raises(InputError, match=message):
        kind(*values)
