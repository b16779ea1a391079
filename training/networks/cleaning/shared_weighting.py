"""One inverse-covariance weighting for all the channels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Fields, multipoles
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.training.networks.harmonic import choose_weighting


class SharedWeighting(nn.Module):
    """The filter of `Survey.shared` on each channel, and then one beam for them all.

    Its size does not grow with the number of channels.
    """

    unbeaming: Tensor
    """`(channel × field, ℓ)`."""

    def __init__(
        self, nside: int, lmax: int, fields: Fields, channels: int, steps: int | None
    ) -> None:
        super().__init__()
        self.fields, self.lmax = fields, lmax
        self.filter = choose_weighting(nside, lmax, fields, 1, steps)
        self.register_buffer("unbeaming", torch.ones(channels * len(fields), lmax + 1))

    def complete(self, survey: Survey) -> Survey:
        """The same survey, with a variance and a beam for each row even if it states none."""
        rows, length = self.unbeaming.shape
        transfers = np.ones((rows, length)) if survey.transfers is None else survey.transfers
        transfers = np.pad(transfers, [(0, 0), (0, max(0, length - transfers.shape[1]))], "edge")
        variance = np.broadcast_to(survey.variance, (rows, survey.mask.size))
        return replace(survey, variance=variance, transfers=transfers[:, :length])

    def adapt(self, survey: Survey, maps: Tensor) -> None:
        """To a `complete` survey and a sample of its maps."""
        self.filter.adapt(survey.shared(self.fields), maps[:, survey.deepest(self.fields)], 1)
        self.unbeaming = torch.as_tensor(survey.unbeaming(self.fields), dtype=torch.float32)

    def seconds(self, survey: Survey) -> float:
        """Roughly what a map of a `complete` survey takes on one core."""
        channels = len(self.unbeaming) // len(self.fields)
        return channels * self.filter.plan(survey.shared(self.fields), 1)[1]

    def forward(self, maps: Tensor) -> Tensor:
        """From `(batch, channel × field, cell)` to `(batch, 1, channel × field, mode)`."""
        filtered = self.filter(maps.reshape(-1, len(self.fields), maps.shape[-1]))
        factors = self.unbeaming[:, multipoles(self.lmax)]
        weighted: Tensor = filtered.reshape(len(maps), 1, *factors.shape) * factors
        return weighted
