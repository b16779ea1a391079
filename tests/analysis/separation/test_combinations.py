import healpy as hp
import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import gamma, norm

from cmbforge.analysis.classical import fisher_bound
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.analysis.likelihoods.separated import SeparatedLikelihood
from cmbforge.analysis.separation.cleaned import Cleaned
from cmbforge.analysis.separation.fitted import FittedCombination
from cmbforge.analysis.separation.internal import InternalCombination
from cmbforge.analysis.separation.parametric import ParametricForegrounds
from cmbforge.analysis.separation.powers import differences
from cmbforge.analysis.separation.residual import learn_prior
from cmbforge.analysis.separation.response import Response
from cmbforge.analysis.separation.shared import edges_of
from cmbforge.analysis.separation.typical_galaxy import central_point, moment_spectrum
from cmbforge.simulations.galaxy.emission import frequency_scaling


class WholeSky:
    """Gaussian modes at the centre of the prior, drawn with no map and no filter."""

    def __init__(self, simulator):
        self.instrument, self.spectra = simulator.instrument, GaussianModel(simulator).sky
        self.response = Response.ideal(
            self.instrument, self.spectra, edges_of(simulator, range(17))
        )
        self.model = ParametricForegrounds(self.instrument, self.response)
        self.point = central_point(self.model, self.instrument, range(2, 17))
        self.signal = self.response.signal(self.spectra, self.spectra.priors.centre)

    def covariance(self, point, signal):
        factors = self.model.factors(point[None])[:, 0]
        covariance = self.response.noise + factors.mT @ factors
        covariance[:, -1, -1] += signal
        return covariance

    def draw(self, count, covariance):
        rng, slots = np.random.default_rng(0), []
        for root, modes in zip(np.linalg.cholesky(covariance), self.response.freedom, strict=True):
            drawn = root @ rng.standard_normal((count, len(root), round(modes)))
            slots.append(drawn @ drawn.mT / round(modes))
        return np.stack(slots, axis=1)


@pytest.fixture(scope="module")
def whole(behind_galaxy):
    return WholeSky(behind_galaxy(cut=0))


def test_the_ilc_bias_is_removed_even_in_a_band_with_fewer_modes_than_channels(whole):
    assert whole.response.freedom[0] < len(whole.instrument.channels)
    covariance = whole.response.noise.copy()
    covariance[:, -1, -1] += whole.signal
    skies = map(InternalCombination(whole.response, whole.spectra), whole.draw(1500, covariance))
    power, freedom, noise = np.swapaxes([sky[:3] for sky, _ in skies], 0, 1)
    excess = power / (whole.signal + noise) - 1
    assert (1 - freedom.sum(axis=1).mean() / whole.response.freedom.sum()) > 0.03
    assert np.average(excess, weights=freedom) == pytest.approx(0, abs=0.006)
    assert (excess**2 * freedom / 2).mean(axis=0) == pytest.approx(1, abs=0.2)


def test_the_model_has_the_mean_and_the_covariance_of_a_varying_index(whole):
    rms, point = 0.1, whole.model.centre.copy()
    named = whole.model.named(point)
    named["log_amplitude"][1], named["log_temperature_rms"][:] = -90, -40
    named["log_second_moment"][:] = 0  # as for a Gaussian index
    named["log_index_rms"][:], named["curvature"][:] = np.log(rms), rms**2 / 2
    named["index"][0], named["moment_slope"][:], named["log_temperature"][:] = 1.6, 0, np.log(19.6)
    factors = (
        whole.model.factors(point[None])[0, 0] @ np.linalg.inv(differences(whole.instrument)).T
    )
    covariance = factors.T @ factors

    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    ghz = [band.frequencies_ghz[0] for band in whole.instrument.bands]
    laws = np.array(
        [[frequency_scaling("dust", 353, f, 1.6 + rms * x) for f in ghz] for x in nodes]
    )
    expected = laws.T * weights / weights.sum() @ laws
    np.testing.assert_allclose(covariance / covariance[-1, -1], expected, rtol=1e-4)


def test_the_moments_spectrum_is_that_of_a_product_of_maps():
    ell, rng = np.arange(33), np.random.default_rng(0)
    emitter, field = (ell > 1) * ell.clip(1) ** -1.4 / (ell + 1), (ell + 1.0) ** -1.5
    field *= 4 * np.pi / (field @ (2 * ell + 1))

    def draw(spectrum):
        white = rng.standard_normal((hp.Alm.getsize(32), 2)) @ [1, 1j] / np.sqrt(2)
        white[:33] = np.sqrt(2) * white[:33].real
        return hp.alm2map(hp.almxfl(white, np.sqrt(spectrum)), 32)

    measured = np.mean(
        [hp.anafast(draw(emitter) * draw(field), lmax=32, iter=0) for _ in range(200)], 0
    )
    height, slope = moment_spectrum(-0.4, -1.5, 32, range(8, 25))
    own = ell[8:25]
    assert measured[own] / emitter[own] == pytest.approx(
        np.exp(height) * (own / 80) ** slope, rel=0.1
    )


def test_the_forecast_is_that_of_the_whole_fisher_matrix(whole, behind_galaxy):
    tilt = whole.response.signal(whole.spectra, whole.spectra.priors.centre + 1) - whole.signal
    slopes = [
        whole.covariance(whole.point, whole.signal + tilt)
        - whole.covariance(whole.point, whole.signal)
    ]
    for step in np.diag(1e-4 * whole.model.widths):
        ends = [whole.covariance(whole.point + side * step, whole.signal) for side in (1, -1)]
        slopes.append((ends[0] - ends[1]) / 2e-4)
    changes = np.linalg.solve(whole.covariance(whole.point, whole.signal), np.array(slopes))
    fisher = np.einsum("asij,bsji,s->ab", changes, changes, whole.response.freedom / 2)
    fisher[1:, 1:] += np.eye(len(whole.point))
    bound = fisher_bound(behind_galaxy(cut=0))
    assert bound.sigma["b"] == pytest.approx(np.linalg.inv(fisher)[0, 0] ** 0.5, rel=0.01)
    assert not bound.is_strict
    assert "no strict bound" in bound.method


def test_the_fit_finds_the_laws_of_bright_foregrounds(whole):
    truth = whole.point.copy()
    named = whole.model.named(truth)
    named["log_amplitude"] += 6
    named["index"][:], named["log_index_rms"][:] = (1.75, -2.8), -4
    fit = FittedCombination(whole.model, whole.response, whole.spectra)
    peaks = [fit.peak(powers) for powers in whole.draw(5, whole.covariance(truth, whole.signal))]
    found = whole.model.named(np.mean(peaks, axis=0))
    assert found["index"] == pytest.approx(named["index"], abs=0.1)
    assert found["log_amplitude"] == pytest.approx(named["log_amplitude"], abs=0.5)


def test_the_residuals_prior_is_learned_from_the_skies(whole):
    rng, freedom = np.random.default_rng(0), 10 * whole.response.freedom
    clues = np.column_stack([np.ones(300), rng.standard_normal((300, 2))])
    residual = whole.signal * np.exp(rng.normal(clues @ [0.5, 0.4, 0], 0.6))[:, None]
    powers = (2 * whole.signal + residual) * rng.chisquare(freedom, residual.shape) / freedom
    skies = [Cleaned(power, freedom, whole.signal, None) for power in powers]
    prior = learn_prior(
        whole.response, list(zip(skies, clues, strict=True)), np.tile(whole.signal, (300, 1))
    )
    assert np.abs(prior[:3].T - [0.5, 0.4, 0]).max() < 0.15
    assert np.linalg.norm(prior[3:], axis=0) == pytest.approx(0.6, abs=0.12)


@pytest.mark.parametrize(
    ("doubt", "shift", "tolerance"), [(0, 0, 1e-6), (0.1, 0, 0.1), (0.1, 1, 0.1)]
)
def test_the_likelihood_is_the_gamma_density_summed_over_the_doubt(whole, doubt, shift, tolerance):
    freedom, noise = whole.response.freedom, whole.signal
    power = 2 * noise * np.random.default_rng(1).chisquare(freedom) / freedom
    shape = doubt * noise * whole.response.fields
    likelihood = SeparatedLikelihood(whole.response, whole.spectra)
    statistics = likelihood.statistics(
        [Cleaned(power, freedom, noise, shape[:, None], shift * shape)]
    )
    points, amounts = np.linspace(0.95, 1.45, 6)[:, None], np.linspace(-6, 6, 121)[:, None, None]
    means = whole.response.signal(whole.spectra, points) + noise + (amounts - shift) * shape
    each = gamma.logpdf(power, freedom / 2, scale=2 * means / freedom).sum(axis=-1)
    expected = logsumexp(each + norm.logpdf(amounts[..., 0]), axis=0)
    assert np.ptp(expected) > 0.5
    assert np.std(likelihood.at(points)(statistics)[0] - expected) < tolerance
