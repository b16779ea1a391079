import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.mathtext import MathTextParser

from cmbforge.analysis.figures.labels import SYMBOLS, latex_label


def width(name):
    return MathTextParser("path").parse(f"${latex_label(name)}$").width


@pytest.mark.parametrize(
    ("name", "label"),
    [
        ("tau", r"\tau"),
        ("dust_index", r"\mathrm{dust\ index}"),
        ("noise_level_12", r"\mathrm{noise\ level}_{12}"),
        ("foreground_0_amplitude", r"\mathrm{foreground}_{0}\ \mathrm{amplitude}"),
    ],
)
def test_labels(name, label):
    assert latex_label(name) == label


def test_matplotlib_draws_every_symbol():
    assert all(width(name) > 0 for name in [*SYMBOLS, "gain_3", "foreground_1_beta"])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.text("ab1β_^{}$\\%#&~' ", max_size=8))
def test_no_name_breaks_mathtext(name):
    assert width(name) > 0
