"""One step of the optimiser, in which Python never waits for the device."""

from functools import partial

import torch
from torch import Tensor, nn

from cmbforge.training.estimator import NeuralEstimator
from cmbforge.training.replay import Replay


class TrainingStep:
    """Trains `model`, which is the estimator or its learned part, on one batch at each call.

    With `replay_on`, a GPU, the gradient is a CUDA graph there. That is for a lone worker.
    """

    def __init__(
        self,
        estimator: NeuralEstimator,
        model: nn.Module,
        optimiser: torch.optim.Optimizer,
        *,
        half_precision: bool,
        replay_on: torch.device | None = None,
    ) -> None:
        self._model, self._optimiser = model, optimiser
        self._gradient = partial(_gradient, estimator, model, optimiser, half_precision)
        self._replay = replay_on and Replay(partial(self._gradient, in_place=True), replay_on)

    def __call__(self, inputs: Tensor, truth: Tensor, rate: float, even_share: float) -> Tensor:
        """The batch's mean loss, on the device.

        Args:
            inputs: This worker's part of the batch, `(sample, ...)`.
            truth: Its standardised parameters, `(sample, parameter)`.
            rate: The learning rate.
            even_share: The size of the whole batch over the number of workers.
        """
        if not self._model.training:
            self._model.train()
        if self._replay:
            loss = self._replay(inputs, truth)
        else:
            loss = self._gradient(inputs, truth, even_share)
        self._optimiser.param_groups[0]["lr"] = rate
        self._optimiser.step()
        return loss


def _gradient(
    estimator: NeuralEstimator,
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    half_precision: bool,
    inputs: Tensor,
    truth: Tensor,
    even_share: float | None = None,
    *,
    in_place: bool = False,
) -> Tensor:
    optimiser.zero_grad(set_to_none=not in_place)
    with torch.autocast(inputs.device.type, torch.bfloat16, half_precision):
        outputs = model(inputs)
    losses = estimator.head.loss(outputs.float(), truth)
    # Gradients are averaged over workers, whose parts of the batch may differ in size.
    (losses.sum() * (1 / (even_share or len(truth)))).backward()
    if estimator.design.loss == "posterior":
        # A sample far outside a narrow posterior has an unbounded gradient.
        nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1, foreach=True)
    return losses.detach().mean()
