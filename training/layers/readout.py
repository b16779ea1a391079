"""Global pooling, and the dense layers after it."""

import torch
from torch import Tensor, nn

from cmbforge.training.layers.precision import FullPrecision, at_least_single

POWER_FLOOR = 1e-6


def pooled(features: Tensor, cell_axis: int) -> Tensor:
    """Each channel's mean, and the logarithm of its mean square, `(batch, 2 × channel)`.

    The logarithm puts a faint channel's relative change on a par with a strong one's, which is
    how a Gaussian field holds its information.
    """
    cells = features.shape[cell_axis]
    mean = at_least_single(features.sum(cell_axis)) / cells
    power = at_least_single((features * features).sum(cell_axis)) / cells
    return torch.cat([mean, (power + POWER_FLOOR).log()], dim=1)


def dense_layers(inputs: int, hidden: int, outputs: int) -> nn.Module:
    """Two hidden layers of width `hidden`, kept in full precision."""
    return FullPrecision(
        nn.Linear(inputs, hidden),
        nn.SiLU(),
        nn.Linear(hidden, hidden),
        nn.SiLU(),
        nn.Linear(hidden, outputs),
    )
