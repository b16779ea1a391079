"""A trained network as a function that threads can share and Ray's workers can be sent."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from cmbforge.simulations.conventions import Array
from cmbforge.training.estimator import Design, NeuralEstimator


@dataclass(frozen=True)
class PortableNetwork:
    """It pickles as a design and weights, so its tables are built where it is opened.

    Opening it holds that process to one torch thread, as a task has one core. One on a GPU does
    not pickle, and so its work stays in this process: a task has no GPU.
    """

    estimator: NeuralEstimator
    reads_summaries: bool = False

    def __call__(self, maps: Array) -> Array:
        """As `NeuralEstimator.estimate`, or `estimate_from`."""
        torch.get_num_threads()  # torch tells OpenMP of its limit only when a thread asks
        estimator = self.estimator
        return estimator.estimate_from(maps) if self.reads_summaries else estimator.estimate(maps)

    def __reduce__(self) -> tuple[Callable[..., PortableNetwork], tuple[Any, ...]]:
        if not self.estimator.widening.is_cpu:
            raise pickle.PicklingError("A network on a GPU stays with it.")
        return _opened, (
            type(self),
            self.estimator.design,
            self.estimator.state_dict(),
            self.reads_summaries,
        )


def _opened(
    kind: type[PortableNetwork],
    design: Design,
    weights: dict[str, torch.Tensor],
    reads_summaries: bool,
) -> PortableNetwork:
    torch.set_num_threads(1)
    estimator = NeuralEstimator(design)
    estimator.restore(weights)
    return kind(estimator.eval(), reads_summaries)
