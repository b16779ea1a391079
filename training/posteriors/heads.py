"""What a network's outputs mean: a point, a posterior density, or the probabilities of classes.

Parameters are standardised, so that a uniform prior has mean 0 and variance 1, and classes are
numbered from 0.
"""

import math
from typing import Literal, Protocol

import torch
from torch import Tensor
from torch.nn import functional

Loss = Literal["posterior", "mse", "mae", "huber"]

BOUND = math.sqrt(3)
COMPONENTS = 3
DRAWS_FOR_A_MEAN = 64
LOG_SIGMA_RANGE = (-9.0, 3.0)


class Head(Protocol):
    """`widening` is added to the logarithm of a posterior's widths."""

    outputs: int

    def loss(self, outputs: Tensor, truth: Tensor, widening: float = 0.0) -> Tensor:
        """For each sample, `(batch,)`."""

    def estimate(self, outputs: Tensor, draws: int, widening: float = 0.0) -> Tensor:
        """Points `(batch, parameter)`, or posterior draws `(batch, draws, parameter)`."""

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """For each sample, in percent, by a measure that does not depend on the loss."""


def build_head(loss: Loss, parameters: int, classes: int | None = None) -> Head:
    if classes:
        return ClassHead(classes, loss)
    return PosteriorHead(parameters) if loss == "posterior" else PointHead(parameters, loss)


def _distance(kind: str, values: Tensor, truth: Tensor) -> Tensor:
    losses = {"mse": functional.mse_loss, "mae": functional.l1_loss}
    return losses.get(kind, functional.huber_loss)(values, truth, reduction="none").mean(1)


def _percent_of_prior(points: Tensor, truth: Tensor) -> Tensor:
    return 100 * (points - truth).abs().mean(1) / (2 * BOUND)


class ClassHead:
    """`posterior` is the cross-entropy. The other losses act on the probabilities."""

    def __init__(self, classes: int, loss: str) -> None:
        self.outputs = classes
        self.kind = loss

    def loss(self, outputs: Tensor, truth: Tensor, widening: float = 0.0) -> Tensor:
        labels = truth[:, 0].long()
        if self.kind == "posterior":
            return functional.cross_entropy(outputs * math.exp(-widening), labels, reduction="none")
        certain = functional.one_hot(labels, self.outputs).to(outputs.dtype)
        return _distance(self.kind, outputs.softmax(1), certain)

    def estimate(self, outputs: Tensor, draws: int, widening: float = 0.0) -> Tensor:
        """The probability of each class, `(batch, class)`."""
        return (outputs * math.exp(-widening)).softmax(1)

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return 100.0 * (outputs.argmax(1) != truth[:, 0])


class PointHead:
    def __init__(self, parameters: int, loss: str) -> None:
        self.outputs = parameters
        self.kind = loss

    def loss(self, outputs: Tensor, truth: Tensor, widening: float = 0.0) -> Tensor:
        return _distance(self.kind, outputs, truth)

    def estimate(self, outputs: Tensor, draws: int, widening: float = 0.0) -> Tensor:
        return outputs

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return _percent_of_prior(outputs, truth)


class PosteriorHead:
    """A mixture of correlated Gaussians, cut off at the prior's bounds.

    Within a component, each parameter is a truncated normal whose centre moves linearly with the
    parameters before it. That is normalised in closed form, and it is the very shape that a
    Gaussian likelihood takes against the edge of a uniform prior.
    """

    def __init__(self, parameters: int) -> None:
        self.parameters = parameters
        self.sizes = [COMPONENTS * (1 + 2 * parameters), math.comb(parameters, 2)]
        self.outputs = sum(self.sizes)

    def loss(self, outputs: Tensor, truth: Tensor, widening: float = 0.0) -> Tensor:
        """Minus the log density, which is least when the density is the true posterior."""
        logits, mean, log_sigma, slopes = self._unpack(outputs, widening)
        truth = truth[:, None]
        centre = mean
        if self.parameters > 1:
            centre = mean + (slopes * (truth - mean)[..., None, :]).sum(-1)
        precision = (-log_sigma).exp()
        log_normal = -(((truth - centre) * precision) ** 2 + math.log(2 * math.pi)) / 2 - log_sigma
        # Mirrored so that both limits lie toward the lower tail, where log Φ is accurate.
        upper = torch.special.log_ndtr((BOUND - centre.abs()) * precision)
        lower = torch.special.log_ndtr((-BOUND - centre.abs()) * precision)
        log_inside = upper + (-(lower - upper).expm1()).log()
        log_density: Tensor = logits.log_softmax(1) + (log_normal - log_inside).sum(-1)
        return -log_density.logsumexp(1)

    def estimate(self, outputs: Tensor, draws: int, widening: float = 0.0) -> Tensor:
        """Draws from a fixed Sobol sequence, so that one map always gives one answer."""
        logits, mean, log_sigma, slopes = self._unpack(outputs, widening)
        engine = torch.quasirandom.SobolEngine(self.parameters + 1, scramble=True, seed=0)
        uniform = engine.draw(draws, dtype=torch.float64).to(outputs.device)
        component = (uniform[:, :1] > logits.softmax(1).cumsum(1)[:, None, :-1]).sum(-1)
        values: list[Tensor] = []
        offsets: list[Tensor] = []
        for index in range(self.parameters):
            centre, sigma = mean[..., index], log_sigma[..., index].exp()
            own_mean = centre.gather(1, component)
            if offsets:
                centre = own_mean
                for earlier, offset in enumerate(offsets):
                    centre = centre + slopes[..., index, earlier].gather(1, component) * offset
                normal = _cut_normal(centre, sigma.gather(1, component))
            else:  # the draws of a component share its cut, which is dear to find
                normal = [part.gather(1, component) for part in _cut_normal(centre, sigma)]
            values.append(_quantile(uniform[:, index + 1], *normal))
            offsets.append(values[-1] - own_mean)
        return torch.stack(values, dim=-1)

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        return _percent_of_prior(self.estimate(outputs, DRAWS_FOR_A_MEAN).mean(1), truth)

    def _unpack(self, outputs: Tensor, widening: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        count = self.parameters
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
        slopes = mean.new_zeros(*mean.shape, count)
        rows, columns = torch.tril_indices(count, count, -1)
        slopes[..., rows, columns] = below[:, None]
        return logits[..., 0], mean, log_sigma + widening, slopes


def _cut_normal(centre: Tensor, sigma: Tensor) -> list[Tensor]:
    """A normal, and its probabilities below ±BOUND once it is mirrored to a positive centre."""
    distance, scale = centre.abs(), sigma * math.sqrt(2)
    lower, upper = (torch.erfc((distance - edge) / scale) / 2 for edge in (-BOUND, BOUND))
    return [centre, sigma, lower, upper]


def _quantile(
    uniform: Tensor, centre: Tensor, sigma: Tensor, lower: Tensor, upper: Tensor
) -> Tensor:
    """Of a `_cut_normal`."""
    value = centre.abs() + sigma * torch.special.ndtri(lower + uniform * (upper - lower))
    value = torch.where(upper > 0, value, BOUND).clamp(-BOUND, BOUND)
    return torch.where(centre < 0, -value, value)
