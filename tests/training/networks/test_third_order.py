import healpy as hp
import numpy as np
import pytest
import torch

from cmbforge.simulations.harmonics import to_healpy
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import ChunksInMemory, Samples
from cmbforge.training.data.fixed_stage import FixedStage
from cmbforge.training.networks.harmonic.third_order import Bispectra, ThirdOrder, hat_functions

LMAX, NSIDE = 9, 64


def filtered_maps(coefficients, filters):
    """`(sample, filter, cell)`, each filter mixing the channels, by healpy on a fine grid."""
    windows = filters.unflatten(-1, (-1, coefficients.shape[1])).mT.detach() @ hat_functions(LMAX)
    ell = hp.Alm.getlm(LMAX)[0]
    alm = np.einsum("scm,fcm->sfm", to_healpy(coefficients), windows.numpy()[..., ell])
    return np.array([[hp.alm2map(a.astype(complex), NSIDE) for a in sample] for sample in alm])


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize("linear_term", [False, True])
def test_a_feature_is_the_sky_integral_of_three_filtered_maps(channels, linear_term, rng):
    coefficients = rng.standard_normal((5, channels, (LMAX + 1) ** 2), dtype=np.float32)
    torch.manual_seed(0)
    bispectra = Bispectra(channels, LMAX)
    third = ThirdOrder(bispectra.triangles, 2)
    if linear_term:
        bispectra.measure_mean_field([torch.as_tensor(coefficients)[:, None]])

    a, b, c = (filtered_maps(coefficients, filters) for filters in third.filters)
    integrand = a * b * c
    if linear_term:
        integrand -= a * (b * c).mean(0) + b * (a * c).mean(0) + c * (a * b).mean(0)
    expected = 4 * np.pi * integrand.mean(-1)
    found = third(bispectra(torch.as_tensor(coefficients)[:, None])).detach()
    np.testing.assert_allclose(found, expected, atol=2e-3 * np.abs(expected).max())


def test_the_responses_to_several_parameters_pass_a_fixed_stage_together(rng):
    maps, response = rng.standard_normal((2, 8, 2, 1, 50), dtype=np.float32)
    samples = Samples(maps[:, 0], np.zeros((8, 2)), np.arange(8), response)
    priors = Priors({"x": (-0.01, 0.01), "y": (-0.002, 0.004)})
    line = FixedStage(torch.square, priors, torch.device("cpu"))(samples)
    exact = (maps[:, 0] + 0.01 * response[:, 0] - 0.002 * response[:, 1]) ** 2
    assert np.std(line.at(np.array([0.01, -0.002])).maps - exact) < 0.02 * np.std(line.maps - exact)


@pytest.mark.parametrize(("width", "suits"), [(0.01, True), (3, False)])
def test_a_response_passes_a_fixed_stage_only_where_it_stays_straight(width, suits, rng):
    maps, response = rng.standard_normal((2, 32, 1, 50), dtype=np.float32)
    samples = Samples(maps, np.zeros((32, 1)), np.arange(32), response)
    stage = FixedStage(torch.square, Priors({"x": (-width, width)}), torch.device("cpu"))

    assert stage.suits(ChunksInMemory([samples[n : n + 1] for n in range(32)])) == suits
    np.testing.assert_allclose(stage(samples).response, 2 * maps * response, atol=1e-3)
