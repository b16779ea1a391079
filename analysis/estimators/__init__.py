"""What a classical estimator is, and the posterior under a likelihood as one."""

from typing import Literal, Protocol

from cmbforge.analysis.likelihoods import Likelihood
from cmbforge.analysis.samplers import Sampler
from cmbforge.analysis.samplers.grid import NODES, GridSampler
from cmbforge.analysis.samplers.mcmc import EmceeSampler
from cmbforge.analysis.scoring.marginals import Estimates
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Priors

SamplerName = Literal["auto", "emcee"]


class ClassicalEstimator(Protocol):
    @property
    def capacity(self) -> int | None:
        """The most maps that it is given unless the user asks for more, or None for all."""

    @property
    def caveat(self) -> str | None:
        """What it gets wrong or leaves out of these maps, as a sentence, or None."""

    @property
    def valid(self) -> bool:
        """Whether its error bars can be relied on. If not, it serves for comparison alone."""

    def measure(self, maps: Array) -> Array:
        """The little that must be kept of `(sample, channel × field, cell)`, `(sample, ...)`."""

    def estimate(self, measurements: Array) -> Estimates:
        """From the measurements of many chunks at once. It may raise `Withheld`."""


class LikelihoodFit:
    """On a grid for one or two parameters; with emcee for more, or on request."""

    def __init__(self, likelihood: Likelihood, priors: Priors, sampler: SamplerName) -> None:
        if sampler not in ("auto", "emcee"):
            raise InputError(f"There is no sampler {sampler!r}: choose auto or emcee.")
        self.likelihood = likelihood
        gridded = sampler == "auto" and len(priors.names) in NODES
        self.sampler: Sampler = (GridSampler if gridded else EmceeSampler)(likelihood, priors)
        limits = [likelihood.capacity, self.sampler.capacity]
        self.capacity = min(filter(None, limits), default=None)
        self.valid, self.caveat = likelihood.valid, likelihood.caveat

    def measure(self, maps: Array) -> Array:
        return self.likelihood.measure(maps)

    def estimate(self, measurements: Array) -> Estimates:
        return self.sampler(self.likelihood.statistics(measurements))
