"""A head that gives one value for each parameter."""

from torch import Tensor, nn
from torch.nn import functional

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors
from cmbforge.training.posteriors.coordinates import Coordinates, percent_of_range

DISTANCES = {"mse": functional.mse_loss, "mae": functional.l1_loss, "huber": functional.huber_loss}


def distance(loss: str, values: Tensor, truth: Tensor) -> Tensor:
    """For each sample, the mean over its columns."""
    distances: Tensor = DISTANCES[loss](values, truth, reduction="none")  # type: ignore[operator]
    return distances.mean(1)


class PointHead(nn.Module):
    """The outputs are the standardised parameters."""

    def __init__(self, priors: Priors, loss: str) -> None:
        super().__init__()
        self.coordinates = Coordinates(priors)
        self.outputs = len(priors)
        self.kind = loss

    def standardise(self, parameters: Array) -> Array:
        """See `Coordinates`."""
        return self.coordinates.standard(parameters)

    def loss(self, outputs: Tensor, truth: Tensor, widening: float = 0.0) -> Tensor:
        """The distance from the truth."""
        return distance(self.kind, outputs, truth)

    def error(self, outputs: Tensor, truth: Tensor) -> Tensor:
        """In percent of the priors' ranges."""
        return percent_of_range(outputs, truth)

    def estimate(self, outputs: Tensor, draws: int, widening: float = 0.0) -> Array:
        """Points, `(batch, parameter)`."""
        return self.coordinates.own(outputs)
