import healpy as hp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.simulations.errors import InputError
from cmbforge.training.layers import FaceLayout, HealpixConv

from plain_networks import GatherConv

TAPS = ["self", "NW", "N", "NE", "E", "SE", "S", "SW", "W"]


def twins(nside, in_channels, out_channels):
    torch.manual_seed(nside)
    ours = HealpixConv(nside, in_channels, out_channels)
    paper = GatherConv(nside, in_channels, out_channels)
    paper.load_state_dict(ours.state_dict())
    return ours, paper


def values_and_gradients(layer, maps, cotangent):
    maps = maps.clone().requires_grad_()
    values = layer(maps)
    return values, *torch.autograd.grad(values, (maps, layer.weight, layer.bias), cotangent)


def assert_same_layer(ours, paper, maps, tolerance):
    cotangent = torch.randn(len(maps), len(ours.bias), maps.shape[-1], dtype=maps.dtype)
    found = values_and_gradients(ours, maps, cotangent)
    expected = values_and_gradients(paper, maps, cotangent)
    for one, other in zip(found, expected, strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=tolerance * other.abs().max().item())


def apply_filter(values, **taps):
    layer = HealpixConv(hp.npix2nside(values.size), 1, 1).double()
    weight = torch.tensor([[[taps.get(name, 0.0) for name in TAPS]]])
    layer.load_state_dict({"weight": weight, "bias": torch.zeros(1)})
    return layer(torch.from_numpy(values)[None, None])[0, 0].detach().numpy()


def angles(nside):
    return hp.pix2ang(nside, np.arange(12 * nside**2), nest=True)


@pytest.mark.parametrize("nside", [1, 2, 4, 8, 16, 32])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-13)])
def test_equals_gather_and_conv1d(nside, dtype, tolerance):
    ours, paper = twins(nside, 3, 5)
    maps = torch.randn(2, 3, 12 * nside**2, dtype=dtype)
    assert_same_layer(ours.to(dtype), paper.to(dtype), maps, tolerance)


@given(st.sampled_from([1, 2, 4]), st.integers(1, 3), st.integers(1, 9), st.integers(1, 9))
def test_any_shape_and_strides(nside, batch, in_channels, out_channels):
    ours, paper = twins(nside, in_channels, out_channels)
    maps = torch.randn(12 * nside**2, in_channels, batch).permute(2, 1, 0)
    assert_same_layer(ours, paper, maps, 1e-5)


@pytest.mark.parametrize("tap", TAPS[1:])
def test_taps_point_where_their_names_say(tap):
    theta, phi = angles(8)
    belt = np.abs(np.cos(theta)) < 0.4
    northward = theta - apply_filter(theta, **{tap: 1.0})
    eastward = np.sin(apply_filter(phi, **{tap: 1.0}) - phi)
    assert np.all(np.sign(northward[belt].round(9)) == ("N" in tap) - ("S" in tap))
    assert np.all(np.sign(eastward[belt].round(9)) == ("E" in tap) - ("W" in tap))


@pytest.mark.parametrize("nside", [2, 16])
def test_24_cells_have_seven_neighbours(nside):
    counts = apply_filter(np.ones(12 * nside**2), **dict.fromkeys(TAPS[1:], 1.0))
    assert np.sum(counts == 7) == 24
    assert np.sum(counts == 8) == counts.size - 24


def test_stripe_filters_pick_their_own_stripes():
    """Appendix A of Krachmalnicoff & Tomasi (2019), in the belt where the grid is regular."""
    theta, phi = angles(16)
    belt = np.abs(np.cos(theta)) < 0.55
    parallels, meridians = np.sin(20 * theta), np.sin(20 * phi)
    vertical = {"NW": 1.0, "SW": 1.0, "NE": -1.0, "SE": -1.0}
    horizontal = {"NW": 1.0, "NE": 1.0, "SW": -1.0, "SE": -1.0}
    np.testing.assert_allclose(apply_filter(parallels, **vertical)[belt], 0, atol=1e-12)
    np.testing.assert_allclose(apply_filter(meridians, **horizontal)[belt], 0, atol=1e-12)
    # Diagonal neighbours lie π / (4 nside) away in longitude and 2 / (3 nside) away in cos θ.
    across = -4 * np.sin(20 * np.pi / 64) * np.cos(20 * phi[belt])
    north, south = (np.arccos(np.cos(theta[belt]) + step) for step in (1 / 24, -1 / 24))
    down = 2 * (np.sin(20 * north) - np.sin(20 * south))
    np.testing.assert_allclose(apply_filter(meridians, **vertical)[belt], across, atol=1e-12)
    np.testing.assert_allclose(apply_filter(parallels, **horizontal)[belt], down, atol=1e-12)


def test_layers_chain_in_the_face_layout():
    (first, paper_first), (second, paper_second) = twins(4, 2, 8), twins(4, 8, 3)
    layout, maps = FaceLayout(4), torch.randn(2, 2, 192)
    faces = second.on_faces(first.on_faces(layout.to_faces(maps)))
    assert faces.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(layout.to_maps(faces), paper_second(paper_first(maps)))


def test_autocast():
    ours, paper = twins(4, 3, 5)
    maps = torch.randn(2, 3, 192)
    with torch.autocast("cpu", torch.bfloat16):
        values = ours(maps)
    assert values.dtype == torch.bfloat16
    torch.testing.assert_close(values.float(), paper(maps), rtol=0, atol=0.03)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_cuda():
    ours, paper = twins(8, 3, 5)
    maps = torch.randn(2, 3, 768, dtype=torch.float64)
    torch.testing.assert_close(ours.double().cuda()(maps.cuda()).cpu(), paper.double()(maps))


@pytest.mark.parametrize("shape", [(1, 2, 768), (1, 2, 48), (1, 3, 192), (2, 192)])
def test_refuses_other_maps(shape):
    with pytest.raises(InputError, match=r"pass \(batch, 2, 192\)"):
        HealpixConv(4, 2, 1)(torch.zeros(shape))


@pytest.mark.parametrize("nside", [0, 3, 12])
def test_refuses_an_nside_with_no_nested_order(nside):
    with pytest.raises(InputError, match="power of two"):
        HealpixConv(nside, 1, 1)
