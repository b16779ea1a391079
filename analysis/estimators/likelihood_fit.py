"""The posterior under a likelihood and the priors, as an estimator."""

from cmbforge.analysis.estimators import ClassicalEstimator, SamplerName
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.likelihoods import Expandable, Likelihood, Sampled
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.samplers import Sampler
from cmbforge.analysis.samplers.grid import NODES, GridSampler
from cmbforge.analysis.samplers.importance import ImportanceSampler
from cmbforge.analysis.samplers.mcmc import EmceeSampler
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors


class LikelihoodFit(ClassicalEstimator):
    """On a grid for one or two unknowns, nuisances included. More are sampled by importance if the
    likelihood is `Expandable`, and otherwise, or on request, with emcee.
    """

    batch = 10_000

    def __init__(self, likelihood: Likelihood, spectra: SkySpectra, sampler: SamplerName) -> None:
        self.likelihood, self.columns = likelihood, len(spectra.estimated)
        self.sampler = sampler_for(likelihood, spectra.priors, sampler)
        limits = [likelihood.capacity, self.sampler.capacity]
        self.capacity = min(filter(None, limits), default=None)
        self.valid, self.caveat = likelihood.valid, likelihood.caveat

    def measure(self, maps: Array) -> Array:
        """What the likelihood keeps of each map."""
        return self.likelihood.measure(maps)

    def estimate(self, measurements: Array) -> Estimates:
        """The marginal posterior of the estimated parameters."""
        joint = self.sampler(self.likelihood.statistics(measurements))
        return marginal(joint, self.columns)


def marginal(joint: Estimates, columns: int) -> Estimates:
    """A sampler's posteriors, of their first so many parameters alone."""
    assert joint.sigma is not None
    assert joint.quantiles is not None
    assert joint.samples is not None
    own = slice(columns)
    return Estimates(
        joint.mean[:, own], joint.sigma[:, own], joint.quantiles[:, own], joint.samples[..., own]
    )


def sampler_for(likelihood: Sampled, priors: Priors, name: SamplerName) -> Sampler:
    """The quickest that suits the likelihood, unless `name` asks for emcee."""
    if name == "auto" and len(priors) in NODES:
        return GridSampler(likelihood, priors)
    if name == "auto" and isinstance(likelihood, Expandable):
        return ImportanceSampler(likelihood, priors)
    return EmceeSampler(likelihood, priors)
