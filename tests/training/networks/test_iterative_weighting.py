import numpy as np
import pytest
import torch

from cmbforge.simulations import gaussian_maps
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.sphere.masks import cap_mask
from cmbforge.training import build_network
from cmbforge.training.estimator import restore

ELL = np.arange(24)
SPECTRA = np.outer([1, 0.01], (ELL >= 2) / (ELL + 1.0))
MASK = cap_mask(8, 0.6)
SURVEY = Survey(MASK, 0.01, SPECTRA[None])


def network(**options):
    return build_network("harmonic", nside=8, channels=2, outputs=1, **options)


@pytest.fixture
def maps(rng):
    ee, bb = (np.tile(own, (32, 1)) for own in SPECTRA)
    skies = gaussian_maps(8, ee=ee, bb=bb, rng=rng)
    return torch.as_tensor((skies + 0.1 * rng.standard_normal(skies.shape, np.float32)) * MASK)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_many_steps_give_the_matrix_and_survive_saving(maps, device):
    dense, iterative, copy = network(), network(steps=150), network(steps=150)
    for each in (dense, iterative):
        each.adapt(SURVEY, maps)
    restore(copy, iterative.state_dict())
    found, expected = copy.to(device).weigh(maps.to(device)).cpu(), dense.weigh(maps)
    assert ((found - expected).std((0, 1, 3)) < 0.02 * expected.std((0, 1, 3))).all()


def test_maps_of_unknown_spectra_have_their_b_told_from_leaked_e(maps):
    (_, b), measured = SPECTRA, Survey(MASK, 0.01).measured(maps.numpy(), "QU").spectra[0]
    assert np.median(measured[1, 4:16] / b[4:16]) == pytest.approx(1, abs=0.4)


def test_the_multipoles_that_are_not_read_change_no_summary(maps):
    reader = network(steps=5, lmin=6, lmax=15)
    reader.adapt(SURVEY, maps)
    spectra = reader.fixed(maps).reshape(32, 3, 16)
    assert not spectra[..., :6].any()
    assert spectra[:, :2, 6:].mean() == pytest.approx(1, abs=1e-3)
    with pytest.raises(InputError, match="lmin must be from 0 to 22"):
        network(lmin=30)


def test_a_gradient_reaches_the_maps(maps):
    reader = network(steps=8)
    reader.adapt(SURVEY, maps)
    given, direction = maps[:1].clone().requires_grad_(), maps[1:2]
    probe = reader.weigh(maps[2:3])
    (reader.weigh(given) * probe).sum().backward()
    expected = (reader.weigh(direction) * probe).sum()
    assert (given.grad * direction).sum().item() == pytest.approx(expected.item(), rel=1e-3)
