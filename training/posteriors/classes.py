"""A head that gives the probability of each class."""

import math

from torch import Tensor, nn
from torch.nn import functional

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors
from cmbforge.training.posteriors.point import distance


class ClassHead(nn.Module):
    """The one parameter is a label: a whole number from its prior's low to its high."""

    def __init__(self, priors: Priors, loss: str) -> None:
        super().__init__()
        self.first = float(priors.low[0])
        self.outputs = int(priors.high[0] - self.first) + 1
        self.kind = loss

    def standardise(self, parameters: Array) -> Array:
        """Classes are numbered from 0."""
        return parameters - self.first

    def loss(self, outputs: Tensor, truth: Tensor, widening: float = 0.0) -> Tensor:
        """`posterior` is the cross-entropy. The other losses act on the probabilities."""
        labels = truth[:, 0].long()
        if self.kind == "posterior":
            return functional.cross_entropy(outputs * math.exp(-widening), labels, reduction="none")
        certain = functional.one_hot(labels, self.outputs).to(outputs.dtype)
        return distance(self.kind, outputs.softmax(1), certain)

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """100 for a wrong class, and 0 for the right one."""
        return 100.0 * (outputs.argmax(1) != truth[:, 0])

    def estimate(self, outputs: Tensor, draws: int, widening: float = 0.0) -> Array:
        """The probability of each class, `(batch, class)`."""
        return (outputs * math.exp(-widening)).softmax(1).cpu().numpy()
