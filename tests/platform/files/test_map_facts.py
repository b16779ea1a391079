import numpy as np
import pytest

from cmbforge.platform.files.map_facts import options_from
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.simulations.errors import InputError


def test_keywords_are_given_once_or_for_each_channel():
    once = options_from({"unit": "K", "columns": ["Q", np.int64(3)], "frame": None})
    assert once == MapOptions(unit="K", columns=("Q", 3))
    each = options_from({"unit": "K", "beam_arcmin": np.array([0, 5]), "columns": [[1], [2]]})
    assert each.channels == (
        MapOptions(unit="K", beam_arcmin=0, columns=(1,)),
        MapOptions(unit="K", beam_arcmin=5, columns=(2,)),
    )


@pytest.mark.parametrize(
    ("facts", "options", "words"),
    [
        ({"nest": True}, MapOptions(), "`nest` is no fact"),
        ({"unit": 1e-6}, MapOptions(), "give text"),
        ({"beam_arcmin": "5"}, MapOptions(), "give a number"),
        ({"unit": "K"}, MapOptions(ordering="ring"), "only one of them"),
        ({}, "uK", "give keywords"),
    ],
)
def test_mistakes_are_named(facts, options, words):
    with pytest.raises(InputError, match=words):
        options_from(facts, options)
