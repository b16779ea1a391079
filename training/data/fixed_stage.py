"""Passing samples through the part of a network that does not learn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import Chunks, Samples, without_lone_axis
from cmbforge.training.data.streams import first_samples
from cmbforge.training.devices import send

TRIAL_SAMPLES = 16
TOLERATED_CURVATURE = 0.1  # of the outputs' scatter between skies


@dataclass(frozen=True)
class FixedStage:
    """Samples with a response keep one: the outputs' straight line across each prior."""

    stage: nn.Module
    priors: Priors
    device: torch.device

    def __call__(self, samples: Samples) -> Samples:
        if samples.response is None:
            return self.without_response(samples)
        # The corners of a simplex about the middle of the priors: for one parameter, its two ends.
        low, widths = self.priors.low, self.priors.high - self.priors.low
        base = low + widths * (1 / 2 - 1 / (len(widths) + 1))
        start, *ends = (self.through(samples.at(at).maps) for at in [base, *base + np.diag(widths)])
        slopes = [
            (end - start) / np.float32(width) for end, width in zip(ends, widths, strict=True)
        ]
        response = without_lone_axis(np.stack(slopes, axis=1))
        line = Samples(
            start, np.broadcast_to(base, samples.parameters.shape), samples.sky, response
        )
        return line.at(samples.parameters)

    def without_response(self, samples: Samples) -> Samples:
        """Exactly, at the samples' own parameters alone."""
        return replace(samples, maps=self.through(samples.maps), response=None)

    def suits(self, chunks: Chunks) -> bool:
        """Whether that line is good enough, tried at the priors' middle and two corners."""
        samples = Samples.join(list(first_samples(chunks, TRIAL_SAMPLES)))
        if samples.response is None:
            return True
        line, low, high = self(samples), self.priors.low, self.priors.high
        for values in (low, (low + high) / 2, high):
            exact = self.through(samples.at(values).maps)
            error = np.mean((line.at(values).maps - exact) ** 2, axis=0)
            if not np.median(error / (exact.var(axis=0) + 1e-30)) < TOLERATED_CURVATURE**2:
                return False
        return True

    @torch.no_grad()
    def through(self, maps: Array) -> Array:
        """The stage's outputs for `(sample, channel × field, cell)`."""
        return np.ascontiguousarray(self.stage(send(maps, self.device)).cpu())


@dataclass(frozen=True)
class Summarised:
    """`Chunks` of maps that pass through a fixed stage as they are read."""

    chunks: Chunks
    stage: FixedStage

    @property
    def sizes(self) -> Sequence[int]:
        """The number of samples in each chunk."""
        return self.chunks.sizes

    def read(self, index: int) -> Samples:
        """The chunk of that number."""
        return self.stage.without_response(self.chunks.read(index))
