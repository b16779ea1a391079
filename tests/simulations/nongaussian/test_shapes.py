import numpy as np
import pytest

from cmbforge.analysis.bispectrum import fnl_fisher_matrix
from cmbforge.analysis.ksw import KSW
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import auto_spectra
from cmbforge.simulations.nongaussian.generator import draw_pairs
from cmbforge.simulations.nongaussian.shape_tables import ShapeTables
from cmbforge.simulations.nongaussian.shapes import SHAPES, Shape

from bispectra import sigmas


@pytest.fixture(scope="module")
def tables():
    computed = ShapeTables.compute("wmap5", 23, "TQU", SHAPES)
    return ShapeTables.from_arrays(computed.names, computed.arrays())


@pytest.mark.slow
def test_the_bounds_match_independent_values():
    fisher = fnl_fisher_matrix(ShapeTables.compute("wmap5", 191, "T", SHAPES))
    np.testing.assert_allclose(sigmas(fisher), [[46.9, 313, 172], [77, 434, 295]], rtol=0.01)


@pytest.mark.slow
def test_twice_the_radii_and_wavenumbers_change_nothing(tables):
    finer = ShapeTables.compute("wmap5", 23, "TQU", SHAPES, fineness=2)
    assert finer.bispectra.legs.shape[-1] > 1.99 * tables.bispectra.legs.shape[-1]
    np.testing.assert_allclose(*(sigmas(fnl_fisher_matrix(t)) for t in (tables, finer)), rtol=0.01)


@pytest.mark.slow
def test_skies_have_each_bispectrum_and_hardly_any_power_of_it(tables, rng):
    ksw, fisher = KSW.build(tables), fnl_fisher_matrix(tables)
    alone = sigmas(fisher)[0]
    gaussian, responses = draw_pairs(tables, 300, rng=rng)
    found = fisher @ ksw.slopes(gaussian, responses).mean(axis=0)
    np.testing.assert_allclose((found - fisher) * np.outer(alone, alone), 0, atol=0.03)
    np.testing.assert_allclose(ksw(gaussian).std(axis=0), sigmas(fisher)[1], rtol=0.12)

    power = np.einsum("lff->fl", tables.spectra)[:, 2:]
    added = auto_spectra(responses[:, :, :2]).mean(axis=0)[..., 2:] / power
    slopes_at_two_sigma = 4 * alone[:, None, None] * added
    in_the_spectra = (slopes_at_two_sigma**2 @ (np.arange(2, 24) + 0.5)).sum(axis=1)
    assert np.all(in_the_spectra[1:] < 0.01 * fisher.diagonal()[1:])  # Φ² has power of its own
    assert not responses[:, :, 2].any()


def test_only_the_local_shape_has_a_squeezed_limit():
    assert [shape.squeezed for shape in SHAPES.values()] == pytest.approx([1, 0, 0])
    assert Shape({(3, 0, 3): 1, (0, 3, 3): 1}).symmetric == SHAPES["fnl"].symmetric


@pytest.mark.parametrize(
    "terms", [{(1, 1, 1): 1}, {(-1, 3, 4): 1}, {(3, 3): 1}, {(2, 2, 2): 0}, {}]
)
def test_what_is_no_shape_is_refused(terms):
    with pytest.raises(InputError, match="A shape has"):
        Shape(terms)


def test_a_sum_of_the_other_shapes_is_refused():
    flat = Shape({(0, 3, 3): 6, (1, 2, 3): -6, (2, 2, 2): 18})
    with pytest.raises(InputError, match="sum of the others"):
        ShapeTables.compute("wmap5", 23, "T", SHAPES | {"flat": flat})
