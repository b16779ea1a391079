import numpy as np
import pytest

from cmbforge.analysis.typicality import Typicality
from cmbforge.simulations import gaussian_maps


def skies(count, rng, bb=0.0):
    ee = rng.uniform(0.5, 1.5, (count, 1)) / (1 + np.arange(24.0)) ** 2
    return gaussian_maps(8, ee=ee, bb=bb * ee, rng=rng)


@pytest.fixture(scope="module")
def typicality():
    return Typicality.fit([skies(6000, np.random.default_rng(0))], "QU")


def test_about_one_good_map_in_a_thousand_is_refused(typicality, rng):
    refused = sum(map(bool, typicality.objections(skies(20_000, rng), "QU")))
    assert 4 <= refused <= 50


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda maps, rng: 1000 * maps, "on all scales"),
        (lambda maps, rng: maps / 1000, "is the unit right"),
        (lambda maps, rng: 0 * maps, "zero"),
        (lambda maps, rng: skies(1, rng, bb=0.5), "B power"),
    ],
)
def test_a_strange_map_is_told_how_it_differs(typicality, rng, spoil, message):
    assert message in typicality.objections(spoil(skies(1, rng), rng), "QU")[0]
