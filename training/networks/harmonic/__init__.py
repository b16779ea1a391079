"""A spherical CNN whose convolutions are learned filters in ℓ.

    maps → weighting and transform → whitening → learned filters → pooled products → head

An isotropic convolution on the sphere multiplies each a_ℓm by a function of ℓ. Working on E and B
coefficients makes the filters spin-aware, and pooling products of filtered fields over the sky
gives features that no rotation changes.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.weighting.wiener import working_bytes
from cmbforge.training.networks import SearchHints, SummaryPlan
from cmbforge.training.networks.harmonic.dense import DenseWeighting, suits_dense
from cmbforge.training.networks.harmonic.inpainting import InpaintingWeighting
from cmbforge.training.networks.harmonic.iterative import IterativeWeighting
from cmbforge.training.networks.harmonic.leftover import Leftover
from cmbforge.training.networks.harmonic.perceptron import Perceptron
from cmbforge.training.networks.harmonic.pixels import PixelBranch, ScaledMaps
from cmbforge.training.networks.harmonic.second_order import CrossSpectra, SecondOrder
from cmbforge.training.networks.harmonic.third_order import Bispectra, ThirdOrder
from cmbforge.training.networks.harmonic.weighting import Weighting
from cmbforge.training.networks.harmonic.whitening import Whitening

ADAPT_BATCH_CELLS = 2**20
BISPECTRA_TO_ADAPT = 64  # they are dear, and only their overall size is needed
SECONDS_PER_TRIANGLE_MODE = 1e-9
FIXED = ("weighting.", "whitening.", "sums.", "leftover.", "scaled_maps.")


class Harmonic(nn.Module):
    """`filters` are multiplied in pairs and `triples` of filters in threes; either may be 0.

    It reads the multipoles from `lmin` to `lmax`. With `steps`, the weighting takes that many steps
    of conjugate gradients. By default it is a matrix up to nside 16, and finds its own steps above.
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
        lmin: int = 0,
        lmax: int | None = None,
        steps: int | None = None,
        weightings: int | None = None,
        filters: int = 64,
        triples: int = 0,
        pixels: int = 0,
        width: int = 64,
        depth: int = 2,
    ) -> None:
        super().__init__()
        lmax = checked_lmax(nside, lmin, lmax, steps)
        if (
            min(filters + triples, width, weightings or 1) < 1
            or min(filters, triples, pixels, depth) < 0
        ):
            raise InputError("Give the network a positive width, and filters or triples above 0.")
        self.lmax, self.weightings = lmax, weightings
        self.weighting = choose_weighting(nside, lmax, fields, channels // len(fields), steps)
        self.register_load_state_dict_pre_hook(_as_it_was_saved)  # type: ignore[no-untyped-call]
        self.smallest_batch = self.weighting.smallest_batch
        self.whitening = Whitening(channels, lmax, lmin)
        self.leftover = Leftover(channels) if uncertain_noise else None
        self.sums = _Sums(
            CrossSpectra(channels, lmax) if filters else None,
            Bispectra(channels, lmax) if triples else None,
        )
        self.filters = _Filters(
            SecondOrder(channels, lmax, filters, lmin) if filters else None,
            ThirdOrder(self.sums.third.triangles, triples) if self.sums.third else None,
            channels * uncertain_noise,
        )
        pairs = channels * (channels + 1) // 2
        features = pairs * filters + triples + self.filters.passed
        self.learns_little = not pixels
        self.is_quadratic = not (triples or pixels or uncertain_noise)
        self.summary_settings = (
            None
            if pixels
            else {
                "multipoles": [lmin, lmax],
                "steps": steps,
                "weightings": weightings,
                "orders": [2] * bool(filters) + [3] * bool(triples),
            }
        )
        self.scaled_maps = ScaledMaps(channels) if pixels else None
        self.pixels = PixelBranch(nside, channels, mask, pixels) if pixels else None
        self.head = Perceptron(
            features + (self.pixels.features if self.pixels else 0), outputs, width, depth
        )

    @staticmethod
    def training_bytes(nside: int, fields: Fields) -> int:
        """At low resolution the float64 coupling between modes, and above it the filter."""
        if suits_dense(nside, 3 * nside - 1, fields):
            return 4 * 8 * (min(len(fields), 2) * 9 * nside**2) ** 2
        return working_bytes(nside, len(fields))

    @property
    def fixed(self) -> nn.Module:
        """From maps to their sums over the sky, `(batch, sum)`."""
        return _Fixed(self)

    @property
    def learned(self) -> nn.Sequential:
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

    def adapt(self, survey: Survey, maps: Tensor) -> None:
        """Set the weighting, the whitening and the features' scales from training maps."""
        weighted = self._adapt_fixed(survey, maps)
        count = BISPECTRA_TO_ADAPT if self.sums.third else len(maps)
        with torch.no_grad():
            parts = (given[:count].split(self._batch(maps)) for given in (maps, weighted))
            self.adapt_learned(torch.cat(list(map(self.summarise, *parts, strict=True))))

    def adapt_fixed(self, survey: Survey, maps: Tensor) -> dict[str, Tensor]:
        """As `Summarising.adapt_fixed`."""
        self._adapt_fixed(survey, maps)
        return {name: own for name, own in self.state_dict().items() if name.startswith(FIXED)}

    @torch.no_grad()
    def adapt_learned(self, summaries: Tensor) -> None:
        """As `Summarising.adapt_learned`."""
        sums = summaries[:, : -self.pixels.inputs] if self.pixels else summaries
        if third := self.filters.third:
            third.adapt(sums[:, : sums.shape[1] - self.filters.passed][:, -third.input_count :])
        batches = summaries.split(self._batch(summaries))
        self.head.adapt(torch.cat([self.learned[0](batch) for batch in batches]))

    def plan(self, survey: Survey) -> SummaryPlan:
        """As `Summarising.plan`."""
        count, seconds = self.weighting.plan(survey, self.weightings)
        length = self.filters.passed
        if second := self.sums.second:
            length += count * len(second.pairs) * (self.lmax + 1)
        if third := self.filters.third:
            length += third.input_count
            seconds += SECONDS_PER_TRIANGLE_MODE * third.input_count * (self.lmax + 1) ** 2
        return SummaryPlan(length, seconds)

    @torch.no_grad()
    def _adapt_fixed(self, survey: Survey, maps: Tensor) -> Tensor:
        """Gives the maps, weighted."""
        self.weighting.adapt(survey, maps, self.weightings)
        batches = maps.split(self._batch(maps))
        coefficients = [self.weighting(batch) for batch in batches]
        templates = None
        if survey.templates is not None:
            templates = self.weighting(torch.as_tensor(survey.templates, dtype=maps.dtype))
        self.whitening.adapt(coefficients, templates)
        if self.sums.third and not (survey.is_even and self.weighting.is_exact):
            self.sums.third.measure_mean_field([self.whitening(each) for each in coefficients])
        if self.leftover:
            left = map(self.weighting.unexplained_power, batches, coefficients, strict=True)
            self.leftover.adapt(torch.cat(list(left)))
        if self.scaled_maps:
            self.scaled_maps.adapt(maps)
        return torch.cat(coefficients)

    def _batch(self, maps: Tensor) -> int:
        return max(self.smallest_batch, ADAPT_BATCH_CELLS // maps[0].numel())


def choose_weighting(
    nside: int, lmax: int, fields: Fields, channels: int, steps: int | None
) -> Weighting:
    """A matrix where that is affordable and no `steps` are asked for, or else iterations."""
    if steps is None and suits_dense(nside, lmax, fields):
        return DenseWeighting(nside, lmax, fields, channels)
    return IterativeWeighting(nside, lmax, fields, channels, steps)


def checked_lmax(nside: int, lmin: int, lmax: int | None, steps: int | None) -> int:
    """The highest multipole to read, once these options of a weighting are found to be sound."""
    lmax = lmax or 3 * nside - 1
    if not 2 <= lmax < 3 * nside:
        raise InputError(f"The network's lmax must be from 2 to {3 * nside - 1}, not {lmax}.")
    if not (isinstance(lmin, int) and 0 <= lmin < lmax):
        raise InputError(f"The network's lmin must be from 0 to {lmax - 1}, not {lmin}.")
    if steps is not None and not (isinstance(steps, int) and steps > 0):
        raise InputError(f"The weighting cannot take {steps} steps: give 1 or more, or none.")
    return lmax


def _as_it_was_saved(network: Harmonic, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    """Above nside 16, a state with no schedule is from before the iterative weighting."""
    weighting, saved = network.weighting, f"{prefix}weighting."
    lacks = [name for name in weighting.state_dict() if saved + name not in state]
    if "schedules" in lacks and "cell_weights" not in lacks:
        sizes = weighting.nside, weighting.lmax, weighting.fields, weighting.channels
        network.weighting = InpaintingWeighting(*sizes)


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
