"""What a prior is."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from cmbforge.simulations.conventions import Array


class Prior(ABC):
    """The prior of one parameter, on a finite range. A subclass gives `distribution` alone."""

    logarithmic: ClassVar[bool] = False
    """Whether the parameter is positive, and better learned and gridded by its logarithm."""

    @property
    @abstractmethod
    def distribution(self) -> Any:
        """A frozen continuous distribution of `scipy.stats`, whose support is finite."""

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest value. No sky is simulated outside them."""
        low, high = self.distribution.support()
        return float(low), float(high)

    @property
    def outer_bounds(self) -> tuple[float, float]:
        """How far a user's own draws may lie. It is beyond `bounds` where those cut off a tail."""
        return self.bounds

    @property
    def centre(self) -> float:
        """The median, at which forecasts are made."""
        return float(self.quantile(np.array(0.5)))

    @property
    def mean(self) -> float:
        """The parameter's mean."""
        return float(self.distribution.mean())

    @property
    def sigma(self) -> float:
        """The parameter's standard deviation."""
        return float(self.distribution.std())

    def quantile(self, shares: Array) -> Array:
        """The values below which these shares of the prior lie."""
        return np.asarray(self.distribution.ppf(shares))

    def share_below(self, values: Array) -> Array:
        """The cumulative distribution: the inverse of `quantile`."""
        return np.asarray(self.distribution.cdf(values))

    def log_density(self, values: Array) -> Array:
        """The natural logarithm of the density, which is −∞ outside the bounds."""
        return np.asarray(self.distribution.logpdf(values))

    def __str__(self) -> str:
        return "{} from {:g} to {:g}".format(type(self).__name__, *self.bounds)
