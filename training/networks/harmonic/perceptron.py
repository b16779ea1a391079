"""From pooled features to the network's outputs."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Features come with noise of like size, and only those that swing widely are scaled down. Scaling
# all to unit variance would make the ones that hold nothing but noise the loudest.
WIDE_SPREAD = 1.5
FIRST_VOLUME = 0.1
DAMPED_DIRECTIONS = 24
DAMPING_POWER = 0.7


class Perceptron(nn.Module):
    """A small residual perceptron with gated blocks.

    A gate lets a first guess at the parameters choose which features refine it, which is how
    the best weighting of multipoles comes to depend on the sky at hand. Every feature starts
    quiet and is turned up only if it keeps helping, so that those of pure noise are not learned.
    """

    def __init__(self, inputs: int, outputs: int, width: int, depth: int) -> None:
        super().__init__()
        self.standardise = Standardise(inputs)
        self.volume = nn.Parameter(torch.full((inputs,), FIRST_VOLUME))
        self.first = nn.Linear(inputs, width)
        self.gates = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(depth))
        self.mixes = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.last = nn.Linear(width, outputs)

    def adapt(self, features: Tensor) -> None:
        """To a sample of features, however many there now are."""
        self.standardise.adapt(features)
        self.volume = nn.Parameter(torch.full(features.shape[1:], FIRST_VOLUME))
        self.first = nn.Linear(features.shape[1], self.first.out_features)

    def forward(self, features: Tensor) -> Tensor:
        """From `(batch, feature)` to `(batch, output)`."""
        hidden = self.first(self.standardise(features) * self.volume)
        for gate, mix in zip(self.gates, self.mixes, strict=True):
            hidden = gated_step(hidden, gate, mix)
        outputs: Tensor = self.last(hidden)
        return outputs


def gated_step(hidden: Tensor, gate: nn.Module, mix: nn.Module) -> Tensor:
    """One residual block on `(..., width)`. `gate` doubles the width, and `mix` keeps it."""
    opening, value = gate(hidden).chunk(2, dim=-1)
    mixed: Tensor = hidden + mix(functional.silu(opening) * value)
    return mixed


class Standardise(nn.Module):
    """Centred features, with their strongest common movements damped.

    All the features follow the same few parameters. Left so, those directions would set the
    optimiser's step, and the faint ones that hold the last digits would be learned slowly.
    """

    centre: Tensor
    gain: Tensor
    directions: Tensor
    damping: Tensor

    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(inputs))
        self.register_buffer("gain", torch.ones(inputs))
        self.register_buffer("directions", torch.zeros(0, inputs))
        self.register_buffer("damping", torch.zeros(0))

    @torch.no_grad()
    def adapt(self, features: Tensor) -> None:
        """Measure the centre, spread and strongest directions of `(sample, feature)`."""
        self.centre = features.mean(0)
        gain = 1 / features.std(0, correction=0).clamp(min=WIDE_SPREAD)
        standard = (features - self.centre) * gain
        _, spread, directions = torch.linalg.svd(standard / len(features) ** 0.5, False)
        count = max(1, min(DAMPED_DIRECTIONS, min(features.shape) // 2))
        spread = spread[:count].clamp(min=0.02)
        kept = (spread[-1] / spread) ** DAMPING_POWER
        self.directions, self.damping = directions[:count].contiguous(), 1 - kept
        self.gain = gain * 2 / (spread[0] * kept[0])

    def forward(self, features: Tensor) -> Tensor:
        """`(batch, feature)`, in and out."""
        standard = (features - self.centre) * self.gain
        common = (standard @ self.directions.T) * self.damping
        return torch.addmm(standard, common, self.directions, alpha=-1)
