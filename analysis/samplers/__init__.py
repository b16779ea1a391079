"""Ways from a likelihood and a prior to posteriors, one a file."""

from typing import Protocol

from cmbforge.analysis.marginals import Estimates
from cmbforge.simulations.conventions import Array

DRAWS = 4096


class Sampler(Protocol):
    """It is built from a `Likelihood` and the `Priors` of all that the likelihood depends on."""

    @property
    def capacity(self) -> int | None:
        """The most maps that it can afford, or None for any number."""

    def __call__(self, statistics: Array) -> Estimates:
        """The posterior of each map. One that fails the sampler's own checks is NaN."""
