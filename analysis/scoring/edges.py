"""Where a posterior meets an edge of its prior, and so gives a limit and no measurement."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.analysis.marginals import LEVELS, Estimates
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors

LIMIT_LEVEL = 0.95
FAR_BELOW_THE_PEAK = np.exp(-(1.959964**2) / 2)  # a normal's density at the ends of its 95%
# A normal cut at its peak has its mean 1.32 σ from the cut; a flat posterior has it at 1.73 σ.
PILED_WITHIN_SIGMAS = 1.6
PILED_POINT = 0.02  # of the prior's range, for an estimate with no error bar
NARROWEST = 1e-6  # of the prior's range: a posterior far beyond an edge has no width at all

# Quantiles that are closer together than these give too noisy a density.
_SPACED = np.flatnonzero(np.isclose(LEVELS * 40, np.round(LEVELS * 40)))
_SHARES = np.diff(np.r_[0, LEVELS[_SPACED], 1])


@dataclass(frozen=True)
class Edges:
    """How marginal posteriors lie against the lower and the upper edge of their priors.

    A parameter with a logarithmic prior is judged by its logarithm.
    """

    piled: Array
    """Whether the bulk lies against the edge, bool `(sample, parameter, 2)`."""
    reached: Array
    """Whether GetDist's 95% interval would end at the edge, bool `(sample, parameter, 2)`."""
    physical: Array
    """Whether the parameter itself ends there, as r does at 0, bool `(parameter, 2)`."""

    @classmethod
    def of(cls, estimates: Estimates, priors: Priors) -> Self:
        """Estimates with no quantiles can be piled against an edge, but reach none."""
        physical = np.column_stack([priors.low == 0, np.zeros(len(priors), bool)])
        piled, reached = np.zeros((2, len(estimates), len(priors), 2), bool)
        for column, prior in enumerate(priors.values()):
            mean, bounds = estimates.mean[:, column], np.array(prior.bounds)
            sigma = None if estimates.sigma is None else estimates.sigma[:, column]
            quantiles = estimates.quantiles
            if quantiles is not None:
                quantiles = quantiles[:, column, _SPACED]
            if prior.logarithmic:
                mean, sigma, quantiles = _of_logarithm(mean, quantiles, bounds[0])
                bounds = np.log(bounds)
            piled[:, column] = _piled(mean, sigma, *bounds)
            if quantiles is not None:
                reached[:, column] = _reached(quantiles, *bounds)
        return cls(piled, reached, physical)

    @property
    def limited(self) -> Array:
        """The edges from which a one-sided limit is quoted, bool `(sample, parameter, 2)`.

        The tail of a posterior is enough at a physical bound. Another edge takes its bulk.
        """
        limited: Array = self.reached & ~self.reached[..., ::-1] & (self.physical | self.piled)
        return limited


def _piled(mean: Array, sigma: Array | None, low: float, high: float) -> Array:
    margin = PILED_POINT * (high - low) if sigma is None else PILED_WITHIN_SIGMAS * sigma
    margin = np.maximum(margin, NARROWEST * (high - low))
    return np.column_stack([mean - low < margin, high - mean < margin])


def _reached(quantiles: Array, low: float, high: float) -> Array:
    """GetDist's rule (Lewis 2019, `MCSamples.getMargeStats`), from `(sample, level)`.

    An edge is reached if the densest 95% of the posterior includes it. Both are, too, if neither
    is far below the peak.
    """
    ends = np.ones((len(quantiles), 1))
    widths = np.diff(np.hstack([low * ends, quantiles, high * ends]))
    density = _density_at_quantiles(np.maximum(widths, 1e-12 * (high - low)))
    at_edges = density[:, [0, -1], None]
    least = np.minimum(density[:, None, :-1], density[:, None, 1:])
    rise = np.abs(np.diff(density))[:, None] + 1e-9 * least + 1e-30
    thinner_than_the_edge = ((at_edges - least) / rise).clip(0, 1) @ _SHARES
    reached = thinner_than_the_edge >= 1 - LIMIT_LEVEL - 1e-9
    flat = at_edges.min(axis=1) > FAR_BELOW_THE_PEAK * density.max(axis=1, keepdims=True)
    # Not for a posterior with no width, or for a method that takes no notice of the bounds.
    sound = (widths.min(axis=1) >= 0) & (np.ptp(quantiles, axis=1) > NARROWEST * (high - low))
    return np.asarray((reached | flat) & sound[:, None])


def _density_at_quantiles(widths: Array) -> Array:
    """And at both edges. Its logarithm is taken as straight between the middles of the gaps."""
    within = np.log(_SHARES / widths)
    slopes = np.diff(within) / (widths[:, :-1] + widths[:, 1:])
    first = within[:, :1] - slopes[:, :1] * widths[:, :1]
    last = within[:, -1:] + slopes[:, -1:] * widths[:, -1:]
    return np.exp(np.hstack([first, within[:, :-1] + slopes * widths[:, :-1], last]))


def _of_logarithm(
    mean: Array, quantiles: Array | None, low: float
) -> tuple[Array, Array | None, Array | None]:
    """The mean, the standard deviation and the quantiles of the parameter's logarithm."""
    if quantiles is None:
        return np.log(np.maximum(mean, low)), None, None
    quantiles = np.log(np.maximum(quantiles, low))
    weights = (_SHARES[:-1] + _SHARES[1:]) / 2
    weights[[0, -1]] += _SHARES[0] / 2
    mean = quantiles @ weights
    return mean, np.sqrt((quantiles - mean[:, None]) ** 2 @ weights), quantiles
