"""The posterior under a likelihood and the priors, as an estimator."""

from cmbforge.analysis.estimators import ClassicalEstimator, SamplerName
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.analysis.likelihoods import Likelihood
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.samplers import Sampler
from cmbforge.analysis.samplers.grid import NODES, GridSampler
from cmbforge.analysis.samplers.mcmc import EmceeSampler
from cmbforge.simulations.conventions import Array


class LikelihoodFit(ClassicalEstimator):
    """On a grid for one or two unknowns, nuisances included; with emcee for more, or on request."""

    batch = 10_000

    def __init__(self, likelihood: Likelihood, spectra: SkySpectra, sampler: SamplerName) -> None:
        self.likelihood, self.columns = likelihood, slice(len(spectra.estimated))
        gridded = sampler == "auto" and len(spectra.priors) in NODES
        kind = GridSampler if gridded else EmceeSampler
        self.sampler: Sampler = kind(likelihood, spectra.priors)
        limits = [likelihood.capacity, self.sampler.capacity]
        self.capacity = min(filter(None, limits), default=None)
        self.valid, self.caveat = likelihood.valid, likelihood.caveat

    def measure(self, maps: Array) -> Array:
        """What the likelihood keeps of each map."""
        return self.likelihood.measure(maps)

    def estimate(self, measurements: Array) -> Estimates:
        """The marginal posterior of the estimated parameters."""
        joint = self.sampler(self.likelihood.statistics(measurements))
        assert joint.sigma is not None
        assert joint.quantiles is not None
        assert joint.samples is not None
        own = self.columns
        return Estimates(
            joint.mean[:, own],
            joint.sigma[:, own],
            joint.quantiles[:, own],
            joint.samples[..., own],
        )
