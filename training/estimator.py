"""A network with all it needs to go from maps in µK to parameters in their own units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.priors import Priors
from cmbforge.training.data.survey import Survey
from cmbforge.training.float32 import true_float32
from cmbforge.training.layers.rescale import Rescale
from cmbforge.training.networks import Staged, Weighted, build_network
from cmbforge.training.posteriors.heads import BOUND, Loss, build_head

BATCH_CELLS = 2**20


@dataclass(frozen=True)
class Design:
    """All that is needed to build an estimator, as plain data."""

    network: str
    nside: int
    fields: Fields
    channels: int
    """The length of the maps' field axis."""
    priors: Mapping[str, tuple[float, float]]
    loss: Loss = "posterior"
    options: Mapping[str, Any] = field(default_factory=dict)
    mask: Array | None = None
    classes: bool = False
    """Whether the one parameter is a label: a whole number from its prior's low to its high."""


class NeuralEstimator(nn.Module):
    widening: Tensor

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.priors = Priors(design.priors)
        classes = int(self.priors.high[0] - self.priors.low[0]) + 1 if design.classes else None
        self.head = build_head(design.loss, len(design.priors), classes)
        self.network = build_network(
            design.network,
            nside=design.nside,
            channels=design.channels,
            outputs=self.head.outputs,
            fields=design.fields,
            mask=design.mask,
            **design.options,
        )
        self.rescale = Rescale(design.channels)
        self.register_buffer("widening", torch.zeros(()))

    @true_float32()
    def adapt(self, survey: Survey, maps: Array) -> None:
        """Set what does not learn, from the survey and a sample of training maps."""
        sample = torch.as_tensor(maps)
        if isinstance(self.network, Staged):
            self.network.adapt(survey, sample)
        else:
            variance = sample.square().mean((0, 2)) / float(survey.mask.mean())
            self.rescale.scale = torch.where(variance > 0, variance.sqrt(), 1)[:, None]

    def forward(self, maps: Tensor) -> Tensor:
        outputs: Tensor = self.network(self.rescale(maps))
        return outputs

    def standardise(self, parameters: Array) -> Array:
        origin, unit = (
            (self.priors.low, 1) if self.design.classes else (self.priors.centre, self._unit)
        )
        standard: Array = (parameters - origin) / unit
        return standard.astype(np.float32)

    @true_float32()
    @torch.inference_mode()
    def weigh(self, maps: Array) -> Tensor:
        """The first step of a `Weighted` network, `(sample, weighting, channel × field, mode)`."""
        assert isinstance(self.network, Weighted)
        return torch.cat([self.network.weigh(batch) for batch in self._batches(maps)])

    @true_float32()
    @torch.inference_mode()
    def estimate(self, maps: Array, draws: int = 512, weighted: Tensor | None = None) -> Array:
        """Posterior draws `(sample, draws, parameter)`, or points `(sample, parameter)`.

        A classifier gives probabilities, `(sample, class)`. `weighted` is what `weigh` has made
        of these maps, if it has been called.
        """
        self.eval()
        if weighted is not None and isinstance(self.network, Weighted):
            outputs = self.network.after_weighting(torch.as_tensor(maps).to(weighted), weighted)
        else:
            outputs = torch.cat([self(batch) for batch in self._batches(maps)])
        values: Array = self.head.estimate(outputs, draws, float(self.widening)).cpu().numpy()
        if self.design.classes:
            return values
        estimates: Array = self.priors.centre + self._unit * values
        return estimates

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Load a saved state."""
        restore(self, tensors)

    def _batches(self, maps: Array) -> Iterator[Tensor]:
        batches = torch.as_tensor(maps).float().split(max(1, BATCH_CELLS // maps[0].size))
        return (batch.to(self.rescale.scale.device) for batch in batches)

    @property
    def _unit(self) -> Array:
        unit: Array = (self.priors.high - self.priors.low) / (2 * BOUND)
        return unit


def restore(module: nn.Module, tensors: Mapping[str, Tensor]) -> None:
    """Load a state whose shapes `adapt` may have changed."""
    for name, present in module.state_dict(keep_vars=True).items():
        if name in tensors and present.shape != tensors[name].shape:
            present.data = torch.empty_like(tensors[name])
    module.load_state_dict(tensors)
