import healpy as hp
import numpy as np
import pytest
import torch
from torch.nn import functional

from cmbforge.simulations.errors import InputError
from cmbforge.training.networks.planar import Planar, image_cells


def plain_forward(network, maps):
    """The paper's steps in the paper's order, with the network's weights."""
    scaled = (maps - maps.mean(-1, keepdim=True)) / maps.std(-1, correction=0, keepdim=True)
    images = torch.cat([scaled[:, :, image_cells(network.nside)]] * 3, dim=1)
    for convolution in (network.first, *network.later):
        images = functional.max_pool2d(convolution(images).relu(), 2)
    return network.head(images)


@pytest.mark.parametrize("nside", [1, 4, 64])
def test_the_image_holds_every_cell_once(nside):
    cells = image_cells(nside)
    assert cells.shape == (4 * nside, 3 * nside)
    np.testing.assert_array_equal(np.sort(cells, axis=None), np.arange(12 * nside**2))


def test_each_band_of_three_faces_is_seamless():
    bands = image_cells(4).reshape(4, 4, 12)
    neighbours = hp.get_all_neighbours(4, bands.ravel(), nest=True).reshape(8, *bands.shape)
    south_west, south_east = neighbours[0], neighbours[6]
    np.testing.assert_array_equal(south_west[:, :, :-1], bands[:, :, 1:])
    np.testing.assert_array_equal(south_east[:, :-1], bands[:, 1:])


def test_has_the_papers_size():
    weights = Planar(nside=64, channels=1, outputs=1).state_dict().values()
    assert sum(weight.numel() for weight in weights) == pytest.approx(1_479_721, rel=1e-3)


@pytest.mark.parametrize(("nside", "channels", "batch"), [(4, 1, 1), (8, 3, 2), (32, 2, 9)])
def test_equals_the_plain_form(nside, channels, batch):
    torch.manual_seed(nside)
    network = Planar(nside=nside, channels=channels, outputs=2).double()
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.1)
    maps = torch.randn(batch, channels, 12 * nside**2, dtype=torch.float64, requires_grad=True)
    found, expected = network(maps), plain_forward(network, maps)
    assert found.shape == (batch, 2)
    torch.testing.assert_close(found, expected)
    inputs = (maps, *network.parameters())
    torch.testing.assert_close(
        torch.autograd.grad(found.sum(), inputs), torch.autograd.grad(expected.sum(), inputs)
    )


def test_z_scaling_removes_units_and_offset():
    torch.manual_seed(0)
    network, maps = Planar(nside=8, channels=1, outputs=1), torch.randn(2, 1, 768)
    torch.testing.assert_close(network(1e-5 * (maps + 3)), network(maps))
    assert network(torch.ones(1, 1, 768)).isfinite().all()


def test_refuses_other_maps():
    with pytest.raises(InputError, match="built for nside 4"):
        Planar(nside=4, channels=1, outputs=1)(torch.zeros(1, 1, 768))
    with pytest.raises(InputError, match="4 or more"):
        Planar(nside=2, channels=1, outputs=1)
