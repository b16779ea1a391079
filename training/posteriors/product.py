"""What the densities share: each is the prior times a learned factor, and is normalised.

The factor has a likelihood's shape, so the posterior divided by the prior falls off in the tails
as a likelihood does, even where the prior left few skies to learn from.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors
from cmbforge.training.posteriors.coordinates import Coordinates, percent_of_range
from cmbforge.training.posteriors.prior_shapes import NormalPriors, Staircase, normal_terms

DRAWS_FOR_A_MEAN = 64
LOG_SIGMA_RANGE = (-9.0, 3.0)
POINTS_AT_ONCE = 2**16


class PriorProduct(nn.Module, ABC):
    """A `Head` and a `Density`. A subclass gives `loss` and `from_uniform`, in standard units."""

    outputs: int

    def __init__(self, priors: Priors) -> None:
        super().__init__()
        self.priors, self.coordinates = priors, Coordinates(priors)
        axes = self.coordinates.axes
        terms = [normal_terms(axis) for axis in axes]
        self.normal_priors = NormalPriors([term or (0.0, 0.0) for term in terms])
        self.staircases = {n: Staircase(axis) for n, axis in enumerate(axes) if not terms[n]}
        self._moved_with_the_head = nn.ModuleList(self.staircases.values())

    @abstractmethod
    def loss(self, outputs: Tensor, truth: Tensor, widening: float = 0.0) -> Tensor:
        """Minus the log density, which is least when the density is the true posterior."""

    @abstractmethod
    def from_uniform(self, outputs: Tensor, uniform: Tensor, widening: float) -> Tensor:
        """Draws `(batch, draw, parameter)`, from uniform numbers `(draw, 1 + parameter)`."""

    def standardise(self, parameters: Array) -> Array:
        """See `Coordinates`."""
        return self.coordinates.standard(parameters)

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """Of the posterior's mean, in percent of the priors' ranges."""
        return percent_of_range(self._standard_draws(outputs, DRAWS_FOR_A_MEAN).mean(1), truth)

    def estimate(self, outputs: Tensor, draws: int, widening: float = 0.0) -> Array:
        """Draws with a fixed seed, so that one map always gives one answer."""
        return self.draws(outputs, draws, 0, widening)

    def draws(self, outputs: Tensor, count: int, seed: int = 0, widening: float = 0.0) -> Array:
        """From a Sobol sequence that `seed` scrambles, `(batch, count, parameter)`."""
        points = self.coordinates.own(self._standard_draws(outputs, count, seed, widening))
        return points.clip(self.priors.low, self.priors.high, out=points)

    def log_density(self, outputs: Tensor, points: Array, widening: float = 0.0) -> Array:
        """Of each posterior at each of `points`, `(point, parameter)`: `(batch, point)`."""
        inside = ~((points < self.priors.low) | (points > self.priors.high)).any(1)
        points = points[inside]
        standard = torch.as_tensor(self.standardise(points), device=outputs.device)
        pairs = torch.arange(len(outputs) * len(points), device=outputs.device)
        losses = [
            self.loss(outputs[part // len(points)], standard[part % len(points)], widening)
            for part in pairs.split(POINTS_AT_ONCE)
            if len(part)
        ]
        values = np.full((len(outputs), len(inside)), -np.inf)
        if losses:
            loss = torch.cat(losses).view(len(outputs), -1).cpu().numpy()
            values[:, inside] = self._to_own_units(points, standard) - loss
        return values

    def _to_own_units(self, points: Array, standard: Tensor) -> Array:
        """What turns a log density in standard units into one in the parameters' own."""
        total = np.zeros(len(points))
        for index, axis in enumerate(self.coordinates.axes):
            if stairs := self.staircases.get(index):
                # The prior itself takes the place of its steps, so that dividing it out is exact.
                total += axis.prior.log_density(points[:, index])
                total -= stairs.log_height(standard[:, index]).cpu().numpy()
            else:
                total += axis.log_slope(points[:, index])
        return total

    def _standard_draws(
        self, outputs: Tensor, count: int, seed: int = 0, widening: float = 0.0
    ) -> Tensor:
        engine = torch.quasirandom.SobolEngine(len(self.priors) + 1, scramble=True, seed=seed)
        uniform = engine.draw(count, dtype=torch.float64).to(outputs.device)
        rows = [
            torch.cat(
                [self.from_uniform(part, some, widening) for some in uniform.split(POINTS_AT_ONCE)],
                dim=1,
            )
            for part in outputs.split(max(1, POINTS_AT_ONCE // count))
        ]
        return torch.cat(rows)


def lower_triangle(values: Tensor, size: int) -> Tensor:
    """From `(batch, pair)` to matrices that hold them below the diagonal."""
    matrices = values.new_zeros(len(values), size, size)
    rows, columns = torch.tril_indices(size, size, -1, device=values.device)
    matrices[:, rows, columns] = values
    return matrices
