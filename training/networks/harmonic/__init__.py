"""A spherical CNN whose convolutions are learned filters in ℓ.

    maps → weighting and transform → whitening → learned filters → pooled products → head

An isotropic convolution on the sphere multiplies each a_ℓm by a function of ℓ. Working on E and B
coefficients makes the filters spin-aware, and pooling products of filtered fields over the sky
gives features that no rotation changes.
"""

import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.training.networks import SearchHints
from cmbforge.training.networks.harmonic.leftover import Leftover
from cmbforge.training.networks.harmonic.perceptron import Perceptron
from cmbforge.training.networks.harmonic.pixels import PixelBranch, ScaledMaps
from cmbforge.training.networks.harmonic.second_order import CrossSpectra, SecondOrder
from cmbforge.training.networks.harmonic.third_order import Bispectra, ThirdOrder
from cmbforge.training.networks.harmonic.weighting import build_weighting
from cmbforge.training.networks.harmonic.whitening import Whitening

ADAPT_BATCH_CELLS = 2**20
BISPECTRA_TO_ADAPT = 64  # they are dear, and only their overall size is needed


class Harmonic(nn.Module):
    """`filters` are multiplied in pairs and `triples` of filters in threes; either may be 0.

    `weightings` is the number of ways in which each map is weighted. By default the survey decides.
    `pixels` is the width of a small residual network on the maps, which also feeds the head.
    With `uncertain_noise`, the head also sees the power that the harmonics leave in the maps.
    """

    search = SearchHints({"width": [64, 16, 32, 128], "depth": [2, 1, 3], "pixels": [0, 8]}, rank=1)

    def __init__(
        self,
        *,
        nside: int,
        channels: int,
        outputs: int,
        fields: Fields = "T",
        mask: Array | None = None,
        uncertain_noise: bool = False,
        lmax: int | None = None,
        weightings: int | None = None,
        filters: int = 64,
        triples: int = 0,
        pixels: int = 0,
        width: int = 64,
        depth: int = 2,
    ) -> None:
        super().__init__()
        lmax = lmax or 3 * nside - 1
        if not 2 <= lmax < 3 * nside:
            raise InputError(f"The network's lmax must be from 2 to {3 * nside - 1}, not {lmax}.")
        if (
            min(filters + triples, width, weightings or 1) < 1
            or min(filters, triples, pixels, depth) < 0
        ):
            raise InputError("Give the network a positive width, and filters or triples above 0.")
        self.weightings = weightings
        self.weighting = build_weighting(nside, lmax, fields, channels // len(fields))
        self.whitening = Whitening(channels, lmax)
        self.leftover = Leftover(channels) if uncertain_noise else None
        self.sums = _Sums(
            CrossSpectra(channels, lmax) if filters else None,
            Bispectra(channels, lmax) if triples else None,
        )
        self.filters = _Filters(
            SecondOrder(channels, lmax, filters) if filters else None,
            ThirdOrder(self.sums.third.triangles, triples) if self.sums.third else None,
            channels * uncertain_noise,
        )
        pairs = channels * (channels + 1) // 2
        features = pairs * filters + triples + self.filters.passed
        self.learns_little = not pixels
        self.scaled_maps = ScaledMaps(channels) if pixels else None
        self.pixels = PixelBranch(nside, channels, mask, pixels) if pixels else None
        self.head = Perceptron(
            features + (self.pixels.features if self.pixels else 0), outputs, width, depth
        )

    @staticmethod
    def training_bytes(nside: int, fields: Fields) -> int:
        """The Legendre tables, and at low resolution the float64 coupling between modes."""
        spin_components = min(len(fields), 2)
        legendre = 4 * len(fields) * 2 * nside * (3 * nside) ** 2 // 2
        coupling = 4 * 8 * (spin_components * 9 * nside**2) ** 2 if nside <= 16 else 0
        return legendre + coupling

    @property
    def fixed(self) -> nn.Module:
        """From maps to their sums over the sky, `(batch, sum)`."""
        return _Fixed(self)

    @property
    def learned(self) -> nn.Module:
        """From those sums to the outputs."""
        return nn.Sequential(
            self.pixels.after(self.filters) if self.pixels else self.filters, self.head
        )

    def forward(self, maps: Tensor) -> Tensor:
        """From `(batch, channels, cells)`, in µK, to `(batch, outputs)`."""
        outputs: Tensor = self.learned(self.fixed(maps))
        return outputs

    def weigh(self, maps: Tensor) -> Tensor:
        """From maps to coefficients `(batch, weighting, channel × field, mode)`."""
        weighted: Tensor = self.weighting(maps)
        return weighted

    def after_weighting(self, maps: Tensor, weighted: Tensor) -> Tensor:
        """What `forward` gives for `maps`, from what `weigh` gave."""
        outputs: Tensor = self.learned(self.summarise(maps, weighted))
        return outputs

    def summarise(self, maps: Tensor, weighted: Tensor) -> Tensor:
        """What `fixed` gives for `maps`, from what `weigh` gave."""
        parts = [self.sums(self.whitening(weighted))]
        if self.leftover:
            parts.append(self.leftover(self.weighting, maps, weighted))
        if self.scaled_maps:
            parts.append(self.scaled_maps(maps))
        return torch.cat(parts, dim=1)

    @torch.no_grad()
    def adapt(self, survey: Survey, maps: Tensor) -> None:
        """Set the weighting, the whitening and the features' scales from training maps."""
        self.weighting.adapt(survey, maps, self.weightings)
        batches = maps.split(max(1, ADAPT_BATCH_CELLS // maps[0].numel()))
        coefficients = [self.weighting(batch) for batch in batches]
        templates = None
        if survey.templates is not None:
            templates = self.weighting(torch.as_tensor(survey.templates, dtype=maps.dtype))
        self.whitening.adapt(coefficients, templates)
        white = [self.whitening(batch) for batch in coefficients]
        if self.sums.third:
            if not (survey.is_even and self.weighting.is_exact):
                self.sums.third.measure_mean_field(white)
            white = [torch.cat(white)[:BISPECTRA_TO_ADAPT]]
        sums = torch.cat([self.sums(batch) for batch in white])
        if third := self.filters.third:
            third.adapt(sums[:, -third.input_count :])
        if self.leftover:
            pairs = list(zip(batches, coefficients, strict=True))
            self.leftover.adapt(torch.cat([self.weighting.unexplained_power(*p) for p in pairs]))
            left = torch.cat([self.leftover(self.weighting, *pair) for pair in pairs])
            sums = torch.cat([sums, left[: len(sums)]], dim=1)
        features = self.filters(sums)
        if self.scaled_maps and self.pixels:
            self.scaled_maps.adapt(maps)
            seen = torch.cat([self.pixels(self.scaled_maps(batch)) for batch in batches])
            features = torch.cat([features, seen[: len(features)]], dim=1)
        self.head.adapt(features)


class _Fixed(nn.Module):
    def __init__(self, network: Harmonic) -> None:
        super().__init__()
        self.network = network

    def forward(self, maps: Tensor) -> Tensor:
        return self.network.summarise(maps, self.network.weigh(maps))


class _Sums(nn.Module):
    """The branches' sums over the sky, end to end."""

    def __init__(self, second: CrossSpectra | None, third: Bispectra | None) -> None:
        super().__init__()
        self.second, self.third = second, third

    def forward(self, coefficients: Tensor) -> Tensor:
        return torch.cat([branch(coefficients).flatten(1) for branch in self.children()], dim=1)


class _Filters(nn.Module):
    """Each branch's filters on its own sums. The last `passed` inputs are features already."""

    def __init__(self, second: SecondOrder | None, third: ThirdOrder | None, passed: int) -> None:
        super().__init__()
        self.second, self.third, self.passed = second, third, passed

    def forward(self, sums: Tensor) -> Tensor:
        end = sums.shape[1] - self.passed
        cut = end - (self.third.input_count if self.third else 0)
        parts = [(self.second, sums[:, :cut]), (self.third, sums[:, cut:end])]
        filtered = [branch(part) for branch, part in parts if branch]
        return torch.cat([*filtered, sums[:, end:]], dim=1)


PART = Harmonic
