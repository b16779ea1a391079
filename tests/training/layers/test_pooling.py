import healpy as hp
import numpy as np
import pytest
import torch

from cmbforge.simulations.errors import InputError
from cmbforge.training.layers import FaceLayout, HealpixPool

REDUCTIONS = {"average": np.mean, "max": np.max, "min": np.min}


@pytest.mark.parametrize("nside", [2, 8])
@pytest.mark.parametrize("mode", REDUCTIONS)
def test_reduces_the_cells_inside_each_coarse_cell(mode, nside, rng):
    maps = rng.standard_normal((2, 3, 12 * nside**2))
    centres = hp.pix2vec(nside, np.arange(maps.shape[-1]), nest=True)
    parents = hp.vec2pix(nside // 2, *centres, nest=True)
    groups = [maps[..., parents == parent] for parent in range(3 * nside**2)]
    expected = np.stack([REDUCTIONS[mode](group, axis=-1) for group in groups], axis=-1)
    pool, maps = HealpixPool(mode), torch.from_numpy(maps)
    faces = pool.on_faces(FaceLayout(nside).to_faces(maps))
    np.testing.assert_allclose(pool(maps), expected)
    np.testing.assert_allclose(FaceLayout(nside // 2).to_maps(faces), expected)


@pytest.mark.parametrize("mode", REDUCTIONS)
def test_gradients_match_finite_differences(mode, rng):
    maps = torch.tensor(rng.standard_normal((1, 2, 48)), requires_grad=True)
    assert torch.autograd.gradcheck(HealpixPool(mode), maps)


def test_refuses_nside_1():
    with pytest.raises(InputError, match="nside 2 or more"):
        HealpixPool("max")(torch.zeros(1, 1, 12))


def test_refuses_an_unknown_mode():
    with pytest.raises(InputError, match="'mean'"):
        HealpixPool("mean")
