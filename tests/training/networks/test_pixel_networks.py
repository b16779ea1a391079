import healpy as hp
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.sphere.masks import cap_mask, directions
from cmbforge.training import HealpixConv, build_network
from cmbforge.training.estimator import Design, NeuralEstimator
from cmbforge.training.layers.alignment import Align
from cmbforge.training.layers.chebyshev import ChebyshevConv, Laplacian
from cmbforge.training.layers.patch import Patch
from cmbforge.training.precision import half_precision_suits

from plain_networks import GatherConv

PIXEL_NETWORKS = ["resnet", "graph", "nnhealpix"]


def with_gradient(function, values):
    values = values.clone().requires_grad_()
    result = function(values)
    return result, torch.autograd.grad(result.sin().sum(), values)[0]


@given(
    st.sampled_from(["resnet", "graph"]),
    st.sampled_from([1, 2, 8]),
    st.integers(1, 4),
    st.integers(1, 7),
)
def test_any_size_and_no_map_depends_on_its_batch(name, nside, channels, outputs):
    network = build_network(name, nside=nside, channels=channels, outputs=outputs, width=4)
    maps = torch.randn(3, channels, 12 * nside**2)
    together = network(maps)
    together.sum().backward()

    assert together.shape == (3, outputs)
    torch.testing.assert_close(network(maps[1:2]), together[1:2])
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


@given(st.sampled_from([1, 2, 4]), st.integers(0, 2**32))
def test_a_convolution_on_a_patch_is_the_papers_with_the_rest_zeroed(tile_nside, seed):
    mask = np.random.default_rng(seed).random(768) < 0.015
    mask[0] = True
    patch = Patch.covering(mask, tile_nside)
    inside = torch.as_tensor(np.isin(np.arange(768), patch.cells(8)))
    ours, paper = HealpixConv(8, 2, 3, patch), GatherConv(8, 2, 3)
    paper.load_state_dict(ours.state_dict())
    maps = torch.randn(2, 2, 768)

    assert inside[mask].all()
    expected = with_gradient(lambda maps: paper(maps * inside) * inside, maps)
    torch.testing.assert_close(with_gradient(ours, maps), expected)


def test_both_forms_of_the_papers_network_agree_on_a_patch():
    mask = cap_mask(16, 0.1)
    network = build_network("nnhealpix", nside=16, channels=2, outputs=1, mask=mask).double()
    for convolution in network.convolutions:
        torch.nn.init.normal_(convolution.bias, std=0.1)
    maps = torch.randn(2, 2, 3072, dtype=torch.float64)
    by_faces = with_gradient(network.by_faces, maps)
    torch.testing.assert_close(with_gradient(network.by_tiles, maps), by_faces)


@pytest.mark.parametrize("name", PIXEL_NETWORKS)
def test_a_small_patch_is_all_read_and_the_far_sky_is_not(name):
    torch.manual_seed(0)
    mask = cap_mask(16, 0.05)
    network = build_network(name, nside=16, channels=1, outputs=1, mask=mask).eval()
    read = with_gradient(network, torch.randn(4, 1, 3072))[1].abs().sum((0, 1)).numpy() > 0

    assert read[mask].all()
    assert read.mean() < 0.15


def test_chebyshev_convolution_is_a_polynomial_of_the_normalised_laplacian():
    cells, order = np.arange(150), 4
    centres = directions(4)[:, cells].T
    joined = np.array([np.isin(cells, hp.get_all_neighbours(4, c, nest=True)) for c in cells])
    lengths = np.linalg.norm(centres[:, None] - centres, axis=-1)
    weights = joined * np.exp(-((lengths / lengths[joined].mean()) ** 2))
    degree = weights.sum(1)
    spectrum, modes = np.linalg.eigh(-weights / np.sqrt(np.outer(degree, degree)))
    polynomials = np.polynomial.chebyshev.chebvander(spectrum, order)
    matrices = torch.as_tensor(np.einsum("im,mk,jm->kij", modes, polynomials, modes)).float()
    layer = ChebyshevConv(Laplacian(4, cells), 2, 3, order)

    def dense(values):
        return layer.mix(torch.einsum("kij,jbc->ibkc", matrices, values).flatten(2))

    values = torch.randn(len(cells), 2, 2)
    torch.testing.assert_close(with_gradient(layer, values), with_gradient(dense, values))


@given(st.integers(0, 2**32))
def test_alignment_undoes_any_rotation(seed):
    def comet(vectors):
        spots = [(0.0, 0.0, 3), (0.25, -0.15, 1), (0.0, 0.6, 1)]
        places = [(np.array([1, y, z]) / np.sqrt(1 + y * y + z * z), h) for y, z, h in spots]
        return sum(height * np.exp(30 * (place @ vectors - 1)) for place, height in places)

    turned = Rotation.random(rng=np.random.default_rng(seed)).as_matrix() @ directions(32)
    maps = torch.as_tensor(np.array([[comet(directions(32))], [comet(turned)]])).float()
    one, other = Align(32)(maps)[:, 0].numpy()

    assert np.corrcoef(one, other)[0, 1] > 0.99
    assert np.corrcoef(one, maps[0, 0])[0, 1] > 0.7  # it was nearly upright, and is not mirrored


def test_alignment_is_refused_where_it_would_turn_a_mask_or_polarisation():
    for options in [{"channels": 2}, {"channels": 1, "mask": cap_mask(4, 0.5)}]:
        with pytest.raises(InputError, match="whole maps of T"):
            build_network("resnet", nside=4, outputs=1, align=True, **options)


def test_the_pixel_branch_of_harmonic_sees_what_spectra_cannot_and_is_saved(rng):
    maps = rng.standard_normal((40, 1, 192), dtype=np.float32)
    changes = []
    for pixels in (0, 4):
        design = Design("harmonic", 4, "T", 1, {"x": (0, 1)}, "mse", {"pixels": pixels})
        estimator, copy = NeuralEstimator(design), NeuralEstimator(design)
        estimator.adapt(Survey(np.ones(192, bool)), maps)
        copy.restore(estimator.state_dict())
        np.testing.assert_array_equal(copy.estimate(maps), estimator.estimate(maps))
        changes.append(np.abs(estimator.estimate(-maps) - estimator.estimate(maps)).max())

    assert changes[0] < 1e-6 < 1e-4 < changes[1]


@pytest.mark.parametrize("name", ["resnet", "planar"])
def test_half_precision_keeps_the_last_layers_in_single(name):
    torch.manual_seed(0)
    network, maps = build_network(name, nside=8, channels=2, outputs=3), torch.randn(2, 2, 768)
    with torch.autocast("cpu", torch.bfloat16):
        half = network(maps)

    assert half.dtype == torch.float32
    torch.testing.assert_close(half, network(maps), rtol=0, atol=0.02)


@pytest.mark.parametrize(
    ("name", "noise", "classes", "suits"),
    [
        ("resnet", 0.1, False, True),
        ("resnet", 0.0, False, False),
        ("resnet", 0.0, True, True),
        ("harmonic", 0.1, False, False),
    ],
)
def test_half_precision_is_chosen_only_where_its_rounding_is_lost(
    name, noise, classes, suits, rng, monkeypatch
):
    monkeypatch.setattr("cmbforge.training.precision.has_bfloat16", lambda device: True)
    estimator = NeuralEstimator(Design(name, 2, "T", 1, {"x": (0, 1)}, classes=classes))
    survey, maps = Survey(np.ones(48, bool), noise), rng.standard_normal((9, 1, 48))
    assert half_precision_suits(estimator, survey, maps, torch.device("cpu")) == suits


@pytest.mark.gpu
@pytest.mark.parametrize("mask", [None, cap_mask(8, 0.1)])
@pytest.mark.parametrize("name", [*PIXEL_NETWORKS, "planar"])
def test_cuda(name, mask):
    network = build_network(name, nside=8, channels=2, outputs=3, mask=mask).double().eval()
    maps = torch.randn(2, 2, 768, dtype=torch.float64)
    expected = with_gradient(network, maps)
    found = with_gradient(network.cuda(), maps.cuda())
    torch.testing.assert_close(found, expected, check_device=False)
