"""A posterior that is the prior times a mixture of correlated Gaussians."""

import math

import torch
from torch import Tensor

from cmbforge.simulations.priors import Priors
from cmbforge.training.posteriors.coordinates import BOUND
from cmbforge.training.posteriors.cut_normal import CutNormal, log_mass, log_normal
from cmbforge.training.posteriors.product import LOG_SIGMA_RANGE, PriorProduct, lower_triangle

COMPONENTS = 3


class MixtureHead(PriorProduct):
    """Within a component, each parameter has its prior times a normal, normalised in closed form.

    The normal's centre moves linearly with the parameters before it. That is the very shape that
    a Gaussian likelihood takes under the prior, and against its edges.
    """

    def __init__(self, priors: Priors) -> None:
        super().__init__(priors)
        self.sizes = [COMPONENTS * (1 + 2 * len(priors)), math.comb(len(priors), 2)]
        self.outputs = sum(self.sizes)

    def loss(self, outputs: Tensor, truth: Tensor, widening: float = 0.0) -> Tensor:
        """Minus the log density in standard units, `(batch,)`."""
        logits, centre, log_sigma, slopes = self._unpack(outputs, widening)
        truth = truth[:, None].double()
        if len(self.priors) > 1:
            centre = centre + (truth - centre) @ slopes.mT
        centre, log_sigma = self.normal_priors.times(centre, log_sigma)
        precision = (-log_sigma).exp()
        log_inside = log_mass((-BOUND - centre) * precision, (BOUND - centre) * precision)
        log_factor = log_normal((truth - centre) * precision) - log_sigma
        log_density = logits.log_softmax(1) + (log_factor - log_inside).sum(-1)
        for index, stairs in self.staircases.items():
            scores = (stairs.edges - centre[..., index, None]) * precision[..., index, None]
            log_mean_height = stairs.log_masses(scores).logsumexp(-1) - log_inside[..., index]
            log_density = log_density + stairs.log_height(truth[..., index]) - log_mean_height
        return -log_density.logsumexp(1)

    def from_uniform(self, outputs: Tensor, uniform: Tensor, widening: float) -> Tensor:
        """The first number chooses the component, and each of the others a parameter."""
        logits, means, log_sigmas, slopes = self._unpack(outputs, widening)
        component = (uniform[:, :1] > logits.softmax(1).cumsum(1)[:, None, :-1]).sum(-1)
        values = [self._draw(0, means[..., 0], log_sigmas[..., 0], uniform[:, 1], component)]
        offsets = []
        for index in range(1, len(self.priors)):
            offsets.append(values[-1] - means[..., index - 1].gather(1, component))
            centre = means[..., index].gather(1, component)
            for earlier, offset in enumerate(offsets):
                centre = centre + slopes[:, index, earlier, None] * offset
            log_sigma = log_sigmas[..., index].gather(1, component)
            values.append(self._draw(index, centre, log_sigma, uniform[:, index + 1]))
        return torch.stack(values, dim=-1)

    def _draw(
        self,
        index: int,
        centre: Tensor,
        log_sigma: Tensor,
        uniform: Tensor,
        component: Tensor | None = None,
    ) -> Tensor:
        """With `component`, there is a normal for each component: its draws share the dear cut."""

        def each(values: Tensor) -> Tensor:
            return values if component is None else values.gather(1, component)

        centre, log_sigma = self.normal_priors.times(centre, log_sigma, index)
        sigma = log_sigma.exp()
        if stairs := self.staircases.get(index):
            scores = (stairs.edges - each(centre)[..., None]) / each(sigma)[..., None]
            drawn = stairs.draw(scores, uniform)
        else:
            cut = CutNormal.between((-BOUND - centre) / sigma, (BOUND - centre) / sigma)
            drawn = CutNormal(*map(each, cut)).draw(uniform)
        return (each(centre) + each(sigma) * drawn).clamp(-BOUND, BOUND)

    def _unpack(self, outputs: Tensor, widening: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        count = len(self.priors)
        # Far outside the bounds, the density is a ratio of two numbers that single precision loses.
        components, below = outputs.double().split(self.sizes, dim=1)
        logits, mean, log_sigma = components.unflatten(1, (COMPONENTS, -1)).split(
            [1, count, count], 2
        )
        # The others are placed relative to the first. One that falls out of use would otherwise
        # keep its early width, and at a weight of 0.1% could still multiply the posterior's σ.
        first_mean, first_log_sigma = mean[:, :1], log_sigma[:, :1].clamp(*LOG_SIGMA_RANGE)
        mean = torch.cat([first_mean, first_mean + first_log_sigma.exp() * mean[:, 1:]], dim=1)
        log_sigma = torch.cat([first_log_sigma, first_log_sigma + log_sigma[:, 1:].tanh()], dim=1)
        return logits[..., 0], mean, log_sigma + widening, lower_triangle(below, count)


PART = MixtureHead
