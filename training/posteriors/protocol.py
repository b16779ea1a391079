"""What a head is."""

from typing import Literal, Protocol, runtime_checkable

from torch import Tensor

from cmbforge.simulations.conventions import Array

Loss = Literal["posterior", "mse", "mae", "huber"]


class Head(Protocol):
    """A `torch.nn.Module` that reads a network's outputs, `(batch, output)`. It may have weights.

    Everywhere, `truth` is what `standardise` gave, and `widening` is added to the logarithm of a
    posterior's widths.
    """

    outputs: int
    """How many numbers the network must give for each map."""

    def standardise(self, parameters: Array) -> Array:
        """From the parameters' own units to the head's, `(sample, parameter)`."""

    def loss(self, outputs: Tensor, truth: Tensor, widening: float = 0.0) -> Tensor:
        """What training makes small, for each sample: `(batch,)`."""

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """For each sample, in percent, by a measure that does not depend on the loss."""

    def estimate(self, outputs: Tensor, draws: int, widening: float = 0.0) -> Array:
        """The head's answer, in the parameters' own units.

        Returns:
            Points `(batch, parameter)`, posterior draws `(batch, draws, parameter)`, or
            probabilities `(batch, class)`.
        """


@runtime_checkable
class Density(Protocol):
    """A head that gives a posterior. Points are in the parameters' own units."""

    def draws(self, outputs: Tensor, count: int, seed: int = 0, widening: float = 0.0) -> Array:
        """From each posterior, `(batch, count, parameter)`."""

    def log_density(self, outputs: Tensor, points: Array, widening: float = 0.0) -> Array:
        """Of each posterior at each of `points`, `(point, parameter)`: `(batch, point)`."""
