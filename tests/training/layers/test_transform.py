import copy

import healpy
import numpy as np
import pytest
import torch

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import from_healpy, to_healpy
from cmbforge.training.layers.transform import SphericalTransform

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_cuda])]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("nside", "lmax"), [(1, 2), (16, 47), (64, 20), (64, 191)])
def test_both_directions_match_healpy_even_under_autocast(rng, device, nside, lmax):
    transform = SphericalTransform(nside, lmax, 3).to(device)
    coefficients = rng.normal(size=(2, 3, (lmax + 1) ** 2))
    ring_maps = healpy.alm2map(to_healpy(coefficients[1]), nside)
    alm = healpy.map2alm(ring_maps, lmax=lmax, iter=0) / healpy.nside2pixarea(nside)
    with torch.autocast(device, torch.bfloat16):
        maps = transform.synthesise(torch.tensor(coefficients, dtype=torch.float32, device=device))
        projected = transform.adjoint(maps)
    expected = healpy.reorder(ring_maps, r2n=True), from_healpy(alm)
    for result, truth in zip((maps, projected), expected, strict=True):
        assert result.dtype == torch.float32
        assert np.abs(result[1].cpu().numpy() - truth).max() < 1e-5 * truth.std()


@pytest.mark.parametrize("field_count", [1, 2])
def test_gradients_match_finite_differences(rng, field_count):
    transform = SphericalTransform(1, 3, field_count).double()
    for direction, length in ((transform.synthesise, 16), (transform.adjoint, 12)):
        values = torch.tensor(rng.normal(size=(2, field_count, length)), requires_grad=True)
        assert torch.autograd.gradcheck(direction, values)
        assert torch.autograd.gradgradcheck(direction, values, fast_mode=True)


def test_tables_follow_the_module_but_are_not_saved():
    transform = copy.deepcopy(SphericalTransform(4, 11, 2))
    assert not transform.state_dict()
    assert {table.device.type for table in transform.to("meta").buffers()} == {"meta"}


def test_an_empty_batch_gives_an_empty_batch():
    assert SphericalTransform(2, 5, 1).synthesise(torch.zeros(0, 1, 36)).shape == (0, 1, 48)


def test_mistakes_are_named():
    with pytest.raises(InputError, match=r"give \(batch, 2, 48\)"):
        SphericalTransform(2, 5, 2).adjoint(torch.zeros(1, 1, 48))
    with pytest.raises(InputError, match="keep it float32"):
        SphericalTransform(2, 5, 1).bfloat16().adjoint(torch.zeros(1, 1, 48))
