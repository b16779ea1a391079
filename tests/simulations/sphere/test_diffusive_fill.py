import pickle

import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.diffusive_fill import Inpainter


@given(st.integers(0, 1000), st.floats(0.1, 1))
def test_each_hole_is_the_mean_of_its_neighbours(seed, kept):
    rng = np.random.default_rng(seed)
    mask = rng.random(192) < kept
    maps = np.where(mask, rng.normal(size=(17, 2, 192)), np.nan).astype(np.float32)
    filled = pickle.loads(pickle.dumps(Inpainter(mask)))(maps)
    neighbours = hp.get_all_neighbours(4, np.arange(192), nest=True)
    means = filled[..., neighbours].mean(axis=-2, where=neighbours >= 0)
    assert np.isfinite(filled).all()
    np.testing.assert_allclose(filled, np.where(mask, maps, means), atol=1e-5)


def test_a_mask_that_keeps_nothing_is_refused():
    with pytest.raises(InputError, match="no sky"):
        Inpainter(np.zeros(48, bool))
