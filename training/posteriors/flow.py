"""A posterior that follows curved degeneracies: an autoregressive spline flow, on zuko.

The flow is that of Durkan et al. (2019), arXiv:1906.04032, in one layer. Each parameter then has
a cumulative distribution in closed form, given those before it, so the prior's bounds cut it
exactly.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from cmbforge.simulations.priors import Priors
from cmbforge.training.posteriors.coordinates import BOUND
from cmbforge.training.posteriors.cut_normal import CutNormal, log_mass, log_normal
from cmbforge.training.posteriors.product import LOG_SIGMA_RANGE, PriorProduct, lower_triangle

FREE_OUTPUTS = 8  # with which the network tells the flow what the Gaussian does not
WIDTH = 64
BINS = 8
REACH = 4.0  # of the splines, in σ. Beyond it the tails are Gaussian
BEND_SIZES = [1, 1, BINS, BINS, BINS - 1]  # shift, stretch, and a spline's widths, heights, slopes
LARGEST_STRETCH = 5.0  # in ln σ
# Splines that learn at full pace narrow a posterior before its Gaussian does. That leaves faint,
# wide tails, which cost almost no loss and can double σ.
SPLINE_PACE = 0.3


class FlowHead(PriorProduct):
    """The network gives a correlated Gaussian, which takes up the location and the scale.

    For each parameter, a small perceptron of the network's outputs and of the parameters before
    it then shifts and stretches that Gaussian. The prior multiplies it, and a spline shapes it.
    Before training the perceptrons change nothing.
    """

    def __init__(self, priors: Priors) -> None:
        super().__init__(priors)
        count = len(priors)
        self.sizes = [count, count, math.comb(count, 2), FREE_OUTPUTS]
        self.outputs = sum(self.sizes)
        self.benders = nn.ModuleList(_bender(self.outputs + 2 * index) for index in range(count))

    def loss(self, outputs: Tensor, truth: Tensor, widening: float = 0.0) -> Tensor:
        """Minus the log density in standard units, `(batch,)`."""
        truth = truth.double()
        mean, log_sigma, slopes = self._gaussian(outputs)
        centre = mean + (slopes * (truth - mean)[:, None]).sum(-1)
        seen = torch.cat([outputs.float(), _seen(truth, centre, log_sigma).flatten(1)], dim=1)
        bends = [bender(seen[:, : self.outputs + 2 * n]) for n, bender in enumerate(self.benders)]
        centre, log_sigma, knots = _bent(centre, log_sigma, torch.stack(bends, dim=1))
        centre, log_sigma = self.normal_priors.times(centre, log_sigma + widening)
        precision = (-log_sigma).exp()
        points = torch.stack([truth, *(torch.full_like(truth, end) for end in (-BOUND, BOUND))])
        (scores, low, high), log_slopes = _spline(knots).call_and_ladj(
            (points - centre) * precision
        )
        log_inside = log_mass(low, high)
        log_density: Tensor = (log_normal(scores) + log_slopes[0] - log_sigma - log_inside).sum(1)
        for index, stairs in self.staircases.items():
            edges = (stairs.edges - centre[:, index, None]) * precision[:, index, None]
            masses = stairs.log_masses(_spline(knots[:, index, None])(edges))
            log_mean_height = masses.logsumexp(-1) - log_inside[:, index]
            log_density = log_density + stairs.log_height(truth[:, index]) - log_mean_height
        return -log_density

    def from_uniform(self, outputs: Tensor, uniform: Tensor, widening: float) -> Tensor:
        """Each number but the first chooses a parameter."""
        means, log_sigmas, slopes = (part[:, None] for part in self._gaussian(outputs))
        values = means.repeat(1, len(uniform), 1)
        seen = outputs.float()[:, None]  # the draws share the first parameter's bend
        for index, bender in enumerate(self.benders):
            centre, log_sigma = means[..., index], log_sigmas[..., index]
            if index:
                centre = centre + (slopes[..., index, :] * (values - means)).sum(-1)
            bent = _bent(centre, log_sigma, bender(seen))
            values[..., index] = self._draw(index, *bent, uniform[:, index + 1], widening)
            news = _seen(values[..., index], centre, log_sigma)
            seen = torch.cat([seen.expand(-1, len(uniform), -1), news], dim=-1)
        return values

    def _draw(
        self,
        index: int,
        centre: Tensor,
        log_sigma: Tensor,
        knots: Tensor,
        uniform: Tensor,
        widening: float,
    ) -> Tensor:
        centre, log_sigma = self.normal_priors.times(centre, log_sigma + widening, index)
        sigma, spline = log_sigma.exp(), _spline(knots)
        if stairs := self.staircases.get(index):
            edges = spline((stairs.edges[:, None, None] - centre) / sigma)
            drawn = stairs.draw(edges.movedim(0, -1), uniform)
        else:
            low, high = spline(torch.stack([-BOUND - centre, BOUND - centre]) / sigma)
            drawn = CutNormal.between(low, high).draw(uniform).clamp(low, high)
        values: Tensor = centre + sigma * spline.inv(drawn)
        return values.clamp(-BOUND, BOUND)

    def _gaussian(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        mean, log_sigma, below, _ = outputs.double().split(self.sizes, dim=1)
        return mean, log_sigma.clamp(*LOG_SIGMA_RANGE), lower_triangle(below, len(self.priors))


def _bender(inputs: int) -> nn.Module:
    last = nn.Linear(WIDTH, sum(BEND_SIZES))
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    hidden = [nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU()]
    return nn.Sequential(*hidden, last)


def _seen(values: Tensor, centre: Tensor, log_sigma: Tensor) -> Tensor:
    """Where a parameter lies in its prior's range, and in its Gaussian: `(..., 2)`."""
    scores = (values - centre) * (-log_sigma).exp()
    return torch.stack([values, REACH * (scores / REACH).asinh()], dim=-1).float()


def _bent(centre: Tensor, log_sigma: Tensor, bends: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The shifted centre, the stretched log σ, and what is left of `bends` for the spline."""
    bends = bends.double()
    stretch = LARGEST_STRETCH * (bends[..., 1] / LARGEST_STRETCH).tanh()
    return centre + log_sigma.exp() * bends[..., 0], log_sigma + stretch, bends[..., 2:]


def _spline(knots: Tensor) -> Any:
    from zuko.transforms import MonotonicRQSTransform  # nothing else in training needs zuko

    return MonotonicRQSTransform(*(SPLINE_PACE * knots).split(BEND_SIZES[2:], dim=-1), bound=REACH)


PART = FlowHead
