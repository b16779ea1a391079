"""The regularising noise of the maps that a model is asked about."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cmbforge.platform.models.channel_inspector import AnyInspector
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.preparation import Preparation

SEED = 0
FILLED = 0.85  # the least share of a multipole's power that makes it the noise's own
HELD = 0.6  # of the power there. A map has under 1 − FILLED without the noise, and 1 with it
FEWEST_MODES = 100  # on the kept sky; fewer cannot tell the two apart


@dataclass(frozen=True)
class Regulariser:
    """Every map gets the same noise, so that its estimate depends on it alone.

    One that holds such noise already, as a store's maps do, gets no more.
    """

    inspector: AnyInspector
    noise: Array
    """`(1, channel × field, cell)`."""
    weighted: Tensor | None
    """`Inspector.for_network` of the noise."""
    shares: Array | None
    """Weights that average over the multipoles that it fills, `(channel, field, ℓ)`, if any."""

    @classmethod
    def of(cls, inspector: AnyInspector, preparation: Preparation, channels: int) -> Self | None:
        """None for a model with no such noise. `channels` is the length of the field axis."""
        if not preparation.regularising_noise:
            return None
        blank = np.zeros((1, channels, preparation.mask.size), np.float32)
        noise = preparation(blank, rng=np.random.default_rng(SEED))
        weighted, shares = inspector.for_network(noise), None
        if (powers := inspector.relative_power(noise, weighted)) is not None:
            (power,) = powers
            modes = (power > FILLED) * (2 * np.arange(power.shape[-1]) + 1)
            if modes.sum() * preparation.mask.mean() >= FEWEST_MODES:
                shares = modes / modes.sum()
        return cls(inspector, noise, weighted, shares)

    def __call__(self, maps: Array, weighted: Tensor | None) -> Tensor | None:
        """Add it to `(sample, fill, channel × field, cell)`, in place.

        `weighted` is `Inspector.for_network` of each sky's first fill. So is the result, but with
        the noise: the weighting is linear, and need not be done again.
        """
        lacks = ~self._holds_noise(maps[:, 0], weighted)[:, None, None, None]
        np.add(maps, self.noise, out=maps, where=lacks)
        if weighted is None or self.weighted is None:
            return None
        return torch.addcmul(weighted, torch.as_tensor(lacks).to(weighted), self.weighted)

    def _holds_noise(self, maps: Array, weighted: Tensor | None) -> Array:
        if self.shares is None or (power := self.inspector.relative_power(maps, weighted)) is None:
            return np.zeros(len(maps), bool)
        return np.tensordot(power, self.shares, 3) > HELD
