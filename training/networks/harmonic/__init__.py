"""A spherical CNN whose convolutions are learned filters in ℓ.

    maps → weighting and transform → whitening → learned filters → pooled products → head

An isotropic convolution on the sphere multiplies each a_ℓm by a function of ℓ. Working on E and B
coefficients makes the filters spin-aware, and pooling products of filtered fields over the sky
gives features that no rotation changes.
"""

import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Fields
from cmbforge.simulations.errors import InputError
from cmbforge.training.networks.harmonic.head import Head
from cmbforge.training.networks.harmonic.second_order import CrossSpectra, SecondOrder
from cmbforge.training.networks.harmonic.weighting import build_weighting
from cmbforge.training.networks.harmonic.whitening import Whitening
from cmbforge.training.survey import Survey

ADAPT_BATCH_CELLS = 2**20


class Harmonic(nn.Module):
    """`weightings` is the number of ways each map is weighted; by default the survey decides."""

    fixed_is_linear = False

    def __init__(
        self,
        *,
        nside: int,
        channels: int,
        outputs: int,
        fields: Fields = "T",
        lmax: int | None = None,
        weightings: int | None = None,
        filters: int = 64,
        width: int = 64,
        depth: int = 2,
    ) -> None:
        super().__init__()
        lmax = lmax or 3 * nside - 1
        if not 2 <= lmax < 3 * nside:
            raise InputError(f"The network's lmax must be from 2 to {3 * nside - 1}, not {lmax}.")
        self.weightings = weightings
        self.weighting = build_weighting(nside, lmax, fields, channels // len(fields))
        self.whitening = Whitening(channels, lmax)
        self.spectra = CrossSpectra(channels, lmax)
        self.second_order = SecondOrder(channels, lmax, filters)
        self.head = Head(self.second_order.feature_count, outputs, width, depth)

    @property
    def fixed(self) -> nn.Module:
        return nn.Sequential(self.weighting, self.whitening, self.spectra)

    @property
    def learned(self) -> nn.Module:
        return nn.Sequential(self.second_order, self.head)

    def forward(self, maps: Tensor) -> Tensor:
        outputs: Tensor = self.learned(self.fixed(maps))
        return outputs

    @torch.no_grad()
    def adapt(self, survey: Survey, maps: Tensor) -> None:
        self.weighting.adapt(survey, maps, self.weightings)
        batches = maps.split(max(1, ADAPT_BATCH_CELLS // maps[0].numel()))
        coefficients = [self.weighting(batch) for batch in batches]
        templates = None
        if survey.templates is not None:
            templates = self.weighting(torch.as_tensor(survey.templates, dtype=maps.dtype))
        self.whitening.adapt(coefficients, templates)
        spectra = torch.cat([self.spectra(self.whitening(batch)) for batch in coefficients])
        self.head.adapt(self.second_order(spectra))
