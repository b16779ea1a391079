"""Learned combinations of the channels, for each band and each sky.

The bands share their weights, so that few skies teach much. Each band's factor is first read by
itself, and then again beside what all the bands say of the Galaxy. That reading sets the weights
of some combinations, whose power and noise go to the head.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbforge.training.networks.cleaning.factors import BandFactors
from cmbforge.training.networks.harmonic.perceptron import gated_step

POOLS = 3  # weighted means over the bands
READINGS = 4  # numbers that each band hands to the head, beside its powers
LEAST_SPREAD = 0.3
FAINTEST = 1e-3  # of the noise, so that a power has a logarithm


class LearnedCombinations(nn.Module):
    """From summaries to `(batch, features)`, by `count` combinations of each field and band."""

    factors: BandFactors
    centre: Tensor
    spread: Tensor

    def __init__(self, factors: BandFactors, count: int, width: int) -> None:
        super().__init__()
        vars(self)["factors"] = factors  # whose state is the first stage's
        groups, bands, size = factors.groups, factors.bands, factors.size
        targets = len(factors.selection)
        self.shape = (groups, targets, count, size)
        inputs = groups * (size * (size + 1) // 2 + targets * (size + 1))
        inputs += factors.length - factors.packed
        self.register_buffer("centre", torch.zeros(bands, inputs))
        self.register_buffer("spread", torch.ones(inputs))
        self.volume = nn.Parameter(torch.full((inputs,), 0.3))
        self.first = nn.Linear(inputs, width)
        self.places = nn.Parameter(torch.zeros(bands, width))
        self.pooling = nn.Parameter(
            torch.linspace(-2, 2, POOLS)[:, None] * torch.linspace(-1, 1, bands)
        )
        self.alone = _Gated(width)
        self.context = nn.Linear(POOLS * width, width)
        self.together = _Gated(width)
        self.steer = nn.Linear(width, groups * targets * count * size)
        nn.init.zeros_(self.steer.weight)
        nn.init.zeros_(self.steer.bias)
        self.weights = nn.Parameter(torch.zeros(groups, bands, targets, count, size))
        self.trust = nn.Parameter(torch.linspace(1, 0, count).repeat(groups, bands, targets, 1))
        self.readings = nn.Linear(width, READINGS)
        self.features = bands * (READINGS + 2 * groups * targets * count) + width

    def adapt(self, summaries: Tensor) -> None:
        """Measure the centre and the spread of what it reads."""
        inputs = self._read(summaries)[2]
        self.centre = inputs.mean(0)
        self.spread = (inputs - self.centre).square().mean((0, 1)).sqrt().clamp(min=LEAST_SPREAD)

    def forward(self, summaries: Tensor) -> Tensor:
        """From `(batch, number)` to `(batch, feature)`."""
        factors, regression, inputs = self._read(summaries)
        inputs = (inputs - self.centre) * (self.volume / self.spread)
        hidden = self.alone(self.first(inputs) + self.places)
        context = self.context((self.pooling.softmax(-1) @ hidden).flatten(1))
        hidden = self.together(hidden + context[:, None])

        whole = self.factors.selection.to(hidden)[:, None]
        steered = self.steer(hidden).unflatten(-1, self.shape).transpose(1, 2)
        weights = self.weights + 0.1 * steered + self.trust[..., None] * regression[..., None, :]
        weights = whole + weights * (1 - whole)
        power, noise = self.factors.powers(factors, weights.flatten(3, 4))
        parts = [(power.clamp(min=0) + FAINTEST * noise).log(), noise.log()]
        parts += [self.readings(hidden), context]
        return torch.cat([part.flatten(1) for part in parts], dim=1)

    def _read(self, summaries: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The factors, their regressions, and what each band shows, `(batch, band, input)`."""
        factors, levels = self.factors.unpack(summaries)
        regression = self.factors.regress(factors)
        noise = self.factors.powers(factors, regression)[1]
        parts = [
            factors.diagonal(0, -2, -1).log(),
            _correlations(factors),
            regression.flatten(3).asinh(),
            noise.log(),
        ]
        inputs = torch.cat(parts, dim=-1).transpose(1, 2).flatten(2)
        levels = levels[:, None].expand(-1, inputs.shape[1], -1)
        return factors, regression, torch.cat([inputs, levels], dim=-1)


def _correlations(factors: Tensor) -> Tensor:
    """Of each combination with what is new in each earlier one."""
    size = factors.shape[-1]
    rows, columns = torch.tril_indices(size, size, -1, device=factors.device)
    return functional.normalize(factors, dim=-1)[..., rows, columns]


class _Gated(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gate, self.mix = nn.Linear(width, 2 * width), nn.Linear(width, width)

    def forward(self, hidden: Tensor) -> Tensor:
        return gated_step(hidden, self.gate, self.mix)
