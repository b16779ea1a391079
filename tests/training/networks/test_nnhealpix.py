import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

from cmbforge.simulations.errors import InputError
from cmbforge.training.layers.tiles import winograd_matrices
from cmbforge.training.networks.nnhealpix import NNHealpix

from plain_networks import gather_network


def twins(nside, channels, outputs=2):
    """Ours and the plain form with the same weights, large enough that every layer matters."""
    torch.manual_seed(nside)
    ours = NNHealpix(nside=nside, channels=channels, outputs=outputs)
    paper = gather_network(nside, channels, outputs)
    with torch.no_grad():
        for one, other in zip(ours.parameters(), paper.parameters(), strict=True):
            one.copy_(other.mul_(2.5))
    return ours.eval(), paper.eval()


def values_and_gradients(forward, network, maps):
    maps = maps.clone().requires_grad_()
    values = forward(maps)
    return values, *torch.autograd.grad(values.square().sum(), (maps, *network.parameters()))


def assert_all_close(found, expected, tolerance):
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=tolerance * other.abs().max().item())


@pytest.mark.parametrize(
    ("nside", "channels", "batch"), [(2, 1, 1), (4, 3, 2), (8, 1, 3), (16, 2, 9), (32, 1, 3)]
)
def test_both_forms_equal_the_plain_network(nside, channels, batch):
    ours, paper = (network.double() for network in twins(nside, channels))
    maps = torch.randn(batch, channels, 12 * nside**2, dtype=torch.float64)
    expected = values_and_gradients(paper, paper, maps)
    for forward in (ours, lambda maps: ours.head(ours.by_faces(maps))):
        assert_all_close(values_and_gradients(forward, ours, maps), expected, 1e-11)


def test_float32_keeps_five_digits():
    ours, paper = twins(16, 1)
    maps = torch.randn(4, 1, 3072)
    assert_all_close([ours(maps).double()], [paper.double()(maps.double())], 1e-5)


@given(st.sampled_from([2, 4]), st.integers(0, 2**32))
def test_winograd_matrices_correlate(side, seed):
    rng = np.random.default_rng(seed)
    values, taps = rng.standard_normal(side + 2), rng.standard_normal(3)
    of_patch, of_kernel, to_tile = winograd_matrices(side)
    found = to_tile @ ((of_patch @ values) * (of_kernel @ taps))
    np.testing.assert_allclose(found, np.correlate(values, taps), atol=1e-12)


def test_saves_the_papers_weights_and_no_tables():
    saved = NNHealpix(nside=16, channels=1, outputs=1).state_dict()
    convolutions = (9 + 1) * 32 + 3 * (9 * 32 + 1) * 32
    dense = (12 * 32 + 1) * 48 + (48 + 1)
    assert sum(tensor.numel() for tensor in saved.values()) == convolutions + dense


def test_options():
    torch.manual_seed(0)
    maps = torch.randn(3, 2, 192)
    steady = NNHealpix(nside=4, channels=2, outputs=5, filters=7, hidden=11, dropout=0.0)
    dropping = NNHealpix(nside=4, channels=2, outputs=5)
    assert steady.state_dict()["head.2.weight"].shape == (11, 12 * 7)
    assert torch.equal(steady(maps), steady(maps))
    assert not torch.equal(dropping(maps), dropping(maps))


def test_autocast():
    ours, paper = twins(8, 1)
    maps = torch.randn(4, 1, 768)
    with torch.autocast("cpu", torch.bfloat16):
        values = ours(maps)
    assert_all_close([values.float()], [paper(maps)], 0.03)


def test_distributed_data_parallel():
    ours, paper = (network.double() for network in twins(16, 1))
    maps = torch.randn(9, 1, 3072, dtype=torch.float64)
    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    try:
        parallel = DistributedDataParallel(ours)
        for network in (parallel, parallel, paper, paper):
            network(maps).sum().backward()
    finally:
        distributed.destroy_process_group()
    found, expected = ([weight.grad for weight in each.parameters()] for each in (ours, paper))
    assert_all_close(found, expected, 1e-11)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda():
    ours, paper = (network.double() for network in twins(16, 2))
    maps = torch.randn(3, 2, 3072, dtype=torch.float64)
    torch.testing.assert_close(ours.cuda()(maps.cuda()).cpu(), paper(maps))


def test_refuses_other_maps():
    with pytest.raises(InputError, match="built for nside 4"):
        NNHealpix(nside=4, channels=1, outputs=1)(torch.zeros(1, 1, 768))
    with pytest.raises(InputError, match="2 or more"):
        NNHealpix(nside=1, channels=1, outputs=1)
