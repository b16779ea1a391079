"""A network that cleans: it learns how to combine the channels in each band of ℓ.

maps → one weighting for all channels → spectra between them → learned combinations → head
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from cmbforge.simulations.channel_spectra import ChannelFactors, band_edges
from cmbforge.simulations.conventions import Fields
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.training.networks import SummaryPlan
from cmbforge.training.networks.cleaning.combinations import LearnedCombinations
from cmbforge.training.networks.cleaning.factors import BandFactors
from cmbforge.training.networks.cleaning.shared_weighting import SharedWeighting
from cmbforge.training.networks.harmonic import Harmonic, checked_lmax
from cmbforge.training.networks.harmonic.perceptron import Perceptron

ADAPT_BATCH_CELLS = 2**22
FIXED = ("weighting.", "factors.")


class Cleaning(nn.Module):
    """For several channels behind foregrounds that are not known.

    It reads the multipoles from `lmin` to `lmax`, and `steps` is as for `Harmonic`. It learns
    `combinations` of the channels for each field and band. With `splits` it reads the spectra
    between them alone, and where the sky is `turned` it reads EB too.
    """

    learns_little = True
    is_quadratic = False
    training_bytes = staticmethod(Harmonic.training_bytes)

    def __init__(
        self,
        *,
        nside: int,
        channels: int,
        outputs: int,
        fields: Fields = "T",
        uncertain_noise: bool = False,
        splits: int = 1,
        turned: bool = False,
        lmin: int = 0,
        lmax: int | None = None,
        steps: int | None = None,
        combinations: int = 2,
        width: int = 32,
        depth: int = 1,
    ) -> None:
        super().__init__()
        lmax = checked_lmax(nside, lmin, lmax, steps)
        if min(combinations, width) < 1 or depth < 0:
            raise InputError("Give the network a positive width, and at least one combination.")
        if splits > 1 and not uncertain_noise:
            raise InputError(
                "With splits the network does not rely on the noise model, but its error bars "
                "must learn how far that may be off: add instrument.nuisance.noise_level, such as "
                "[0.7, 1.4]."
            )
        count = channels // len(fields)
        self.weighting = SharedWeighting(nside, lmax, fields, count, steps)
        self.smallest_batch = -(-self.weighting.filter.smallest_batch // count)
        joint = turned or fields == "TQU"
        self.factors = BandFactors(
            band_edges(lmin, lmax), len(fields), count // splits, splits, joint
        )
        self.combinations = LearnedCombinations(self.factors, combinations, width)
        self.head = Perceptron(self.combinations.features, outputs, width, depth)
        self.summary_settings: Mapping[str, Any] = {"multipoles": [lmin, lmax], "steps": steps}

    @property
    def fixed(self) -> nn.Module:
        """From maps to their summaries."""
        return nn.Sequential(self.weighting, nn.Flatten(1, 2), self.factors)

    @property
    def learned(self) -> nn.Module:
        """From summaries to the outputs."""
        return nn.Sequential(self.combinations, self.head)

    def forward(self, maps: Tensor) -> Tensor:
        """From `(batch, channels, cells)`, in µK, to `(batch, outputs)`."""
        return self.after_weighting(maps, self.weigh(maps))

    def weigh(self, maps: Tensor) -> Tensor:
        """As `Weighted.weigh`."""
        weighted: Tensor = self.weighting(maps)
        return weighted

    def after_weighting(self, maps: Tensor, weighted: Tensor) -> Tensor:
        """As `Weighted.after_weighting`."""
        outputs: Tensor = self.learned(self.summarise(maps, weighted))
        return outputs

    def summarise(self, maps: Tensor, weighted: Tensor) -> Tensor:
        """As `Summarising.summarise`."""
        summaries: Tensor = self.factors(weighted[:, 0])
        return summaries

    def adapt(self, survey: Survey, maps: Tensor) -> None:
        """As `Staged.adapt`."""
        self.adapt_learned(self.factors(self._adapt_fixed(survey, maps)))

    def adapt_fixed(self, survey: Survey, maps: Tensor) -> dict[str, Tensor]:
        """As `Summarising.adapt_fixed`."""
        self._adapt_fixed(survey, maps)
        return {name: own for name, own in self.state_dict().items() if name.startswith(FIXED)}

    @torch.no_grad()
    def adapt_learned(self, summaries: Tensor) -> None:
        """As `Summarising.adapt_learned`."""
        self.combinations.adapt(summaries)
        self.head.adapt(self.combinations(summaries))

    def plan(self, survey: Survey) -> SummaryPlan:
        """As `Summarising.plan`."""
        seconds = self.weighting.seconds(self.weighting.complete(survey))
        return SummaryPlan(self.factors.length, seconds)

    def channel_factors(self, summaries: Tensor) -> ChannelFactors:
        """As `Cleans.channel_factors`."""
        return self.factors.as_arrays(summaries)

    @torch.no_grad()
    def _adapt_fixed(self, survey: Survey, maps: Tensor) -> Tensor:
        """Gives the maps, weighted."""
        survey = self.weighting.complete(survey)
        self.weighting.adapt(survey, maps)
        batches = maps.split(max(self.smallest_batch, ADAPT_BATCH_CELLS // maps[0].numel()))
        weighted = torch.cat([self.weighting(batch)[:, 0] for batch in batches])
        self.factors.adapt(survey, self.weighting, weighted)
        return weighted


PART = Cleaning
