"""Priors as factors of a posterior, in the coordinates of `Axis`.

A prior that is flat or normal there folds into a normal factor in closed form. Any other is
followed by a staircase, on each step of which that factor has a closed form again.
"""

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array
from cmbforge.training.posteriors.coordinates import BOUND, Axis
from cmbforge.training.posteriors.cut_normal import CutNormal, log_mass

STEPS = 48  # of equal width, and as many again of equal probability
NARROWEST_STEP = 1e-4
LEAST_SHARE = 1e-14
TOLERANCE = 1e-7


def normal_terms(axis: Axis) -> tuple[float, float] | None:
    """`(precision, pull)`, if the log prior is pull z − precision z² / 2 and a constant."""
    shares = np.linspace(0, 1, 66)[1:-1]
    values = axis.prior.quantile(shares)
    standard = axis.standard(values)
    if np.allclose(standard, BOUND * (2 * shares - 1), rtol=0, atol=TOLERANCE):
        return 0.0, 0.0
    standard = np.concatenate([standard, BOUND * (2 * shares - 1)])
    values = axis.own(standard)
    log_prior = axis.prior.log_density(values) - axis.log_slope(values)
    if not np.isfinite(log_prior).all():
        return None
    curvature, pull, _ = terms = np.polyfit(standard, log_prior, 2)
    fits = np.allclose(np.polyval(terms, standard), log_prior, rtol=0, atol=TOLERANCE)
    return (-2 * float(curvature), float(pull)) if fits and curvature < 0 else None


class NormalPriors(nn.Module):
    """The `normal_terms` of each parameter, which are zero for a flat prior."""

    precision: Tensor
    pull: Tensor

    def __init__(self, terms: list[tuple[float, float]]) -> None:
        super().__init__()
        precision, pull = torch.tensor(terms, dtype=torch.float64).T
        self.register_buffer("precision", precision, persistent=False)
        self.register_buffer("pull", pull, persistent=False)
        self.flat = not precision.any()

    def times(
        self, centre: Tensor, log_sigma: Tensor, index: int | slice = slice(None)
    ) -> tuple[Tensor, Tensor]:
        """The centre and log σ of a normal's product with the priors, or with that of `index`."""
        if self.flat:
            return centre, log_sigma
        variance = (2 * log_sigma).exp()
        gain = 1 + variance * self.precision[index]
        return (centre + variance * self.pull[index]) / gain, log_sigma - gain.log() / 2


class Staircase(nn.Module):
    """A prior of any shape as steps, each with its right probability.

    `scores` are those of the `edges` in a normal factor, `(..., edge)`.
    """

    edges: Tensor
    log_heights: Tensor

    def __init__(self, axis: Axis) -> None:
        super().__init__()
        edges = _edges(axis)
        shares = np.diff(axis.prior.share_below(axis.own(edges))).clip(min=LEAST_SHARE)
        log_heights = np.log(shares / np.diff(edges))
        self.register_buffer("edges", torch.as_tensor(edges), persistent=False)
        self.register_buffer("log_heights", torch.as_tensor(log_heights), persistent=False)

    def log_height(self, standard: Tensor) -> Tensor:
        """Of the step on which each value lies."""
        return self.log_heights[torch.bucketize(standard.contiguous(), self.edges[1:-1])]

    def log_masses(self, scores: Tensor) -> Tensor:
        """Of the product with the normal factor on each step, `(..., step)`."""
        return self.log_heights + log_mass(scores[..., :-1], scores[..., 1:])

    def draw(self, scores: Tensor, uniform: Tensor) -> Tensor:
        """The scores of draws from that product, from numbers between 0 and 1."""
        shares = self.log_masses(scores).softmax(-1)
        above = shares.cumsum(-1) - uniform[..., None]
        step = (above[..., :-1] <= 0).sum(-1, keepdim=True)
        within = 1 - above.take_along_dim(step, -1) / shares.take_along_dim(step, -1)
        low, high = (scores.take_along_dim(step + side, -1)[..., 0] for side in (0, 1))
        drawn = CutNormal.between(low, high).draw(within[..., 0].nan_to_num(0.5).clamp(0, 1))
        return drawn.clamp(low, high)


def _edges(axis: Axis) -> Array:
    shares = np.linspace(0, 1, STEPS + 1)[1:-1]
    inner = np.union1d(BOUND * (2 * shares - 1), axis.standard(axis.prior.quantile(shares)))
    apart = (np.diff(inner, prepend=-BOUND) > NARROWEST_STEP) & (inner < BOUND - NARROWEST_STEP)
    return np.concatenate([[-BOUND], inner[apart], [BOUND]])
