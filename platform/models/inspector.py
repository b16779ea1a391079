"""A model's check for strange maps, joined to the weighting that it looks through."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from cmbforge.analysis.batches import Batch, batches, spread_if_dear
from cmbforge.analysis.typicality import Typicality
from cmbforge.platform.assembly import build_mask
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.parts.tables import Tables
from cmbforge.platform.store.dataset import MapSplits
from cmbforge.simulations.conventions import Array, Split, cell_count, nside_of
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.sphere.pseudo_spectra import pseudo_coefficients
from cmbforge.simulations.threads import Spread, serially
from cmbforge.training.data.streams import first_samples
from cmbforge.training.estimator import NeuralEstimator, restore
from cmbforge.training.networks import Weighted
from cmbforge.training.networks.harmonic.dense import DenseWeighting, suits_dense

if TYPE_CHECKING:
    from matplotlib.figure import Figure

EXAMPLES, EXAMPLE_VALUES = 1000, 12_000_000  # maps, or values: whichever is fewer
ENVELOPE_MAPS, ENVELOPE_VALUES = 6000, 120_000_000
BATCH_VALUES = 13_000_000
OWN_WEIGHTING = "weighting/"  # before the names of its arrays


def sample_sizes(values: int) -> tuple[int, int]:
    """How many maps of so many values set the aspects up, and how many give their envelopes."""
    examples = min(EXAMPLES, max(8, EXAMPLE_VALUES // values))
    return examples, min(ENVELOPE_MAPS, max(64, ENVELOPE_VALUES // values))


@dataclass(frozen=True)
class Weigher:
    """The network's own weighting if it has one, as that costs nothing more. Otherwise a Wiener
    filter where that is affordable, and beyond it the plain transform."""

    estimator: NeuralEstimator
    wiener: DenseWeighting | None = None

    @classmethod
    def unadapted(cls, estimator: NeuralEstimator) -> Self:
        """With any Wiener filter of its own still to be adapted or restored."""
        design = estimator.design
        sizes = design.nside, 3 * design.nside - 1, design.fields
        if isinstance(estimator.network, Weighted) or not suits_dense(*sizes):
            return cls(estimator)
        return cls(estimator, DenseWeighting(*sizes, design.channels // len(design.fields)))

    def for_network(self, maps: Array) -> Tensor | None:
        """What `NeuralEstimator.estimate` can take in place of doing it again."""
        return self.estimator.weigh(maps) if isinstance(self.estimator.network, Weighted) else None

    def __call__(self, maps: Array, weighted: Tensor | None = None) -> Array:
        """From `(sample, channel × field, cell)`, and `for_network` if at hand, to coefficients."""
        weighted = self.for_network(maps) if weighted is None else weighted
        if self.wiener:
            with torch.inference_mode():
                weighted = self.wiener(torch.as_tensor(maps))
        if weighted is not None:
            return weighted[:, 0].cpu().numpy()
        by_channel = maps.reshape(-1, len(self.estimator.design.fields), maps.shape[-1])
        coefficients = pseudo_coefficients(by_channel, 3 * nside_of(maps) - 1)
        return np.reshape(coefficients, (*maps.shape[:2], -1))


@dataclass(frozen=True)
class Inspector:
    """Says how a map differs from those that a model was trained on."""

    typicality: Typicality
    weigher: Weigher | None
    """None where only the plain spectrum is checked: for classes, and in a model of format 1."""

    @classmethod
    def fit(
        cls,
        estimator: NeuralEstimator,
        store: MapSplits,
        survey: Survey,
        preparation: Preparation,
        spread: Spread = serially,
    ) -> Self:
        """The thresholds come from validation maps where there are enough, as those share no sky
        and no noise with the maps that set the rest."""
        train, val = store.split("train"), store.split("val")
        values = estimator.design.channels * cell_count(estimator.design.nside)
        count, total = sample_sizes(values)
        total = min(total, sum(train.sizes) + sum(val.sizes))
        fitted = min(max(total // 3, 1), sum(train.sizes))
        from_val = min(total - fitted, sum(val.sizes))
        examples = Samples.join(list(first_samples(train, min(count, fitted))))

        weigher = None if estimator.design.classes else Weigher.unadapted(estimator)
        if weigher and weigher.wiener:
            weigher.wiener.adapt(survey, torch.as_tensor(examples.maps), 1)

        def each(function: Callable[[Array], Any], pieces: Any) -> Iterator[Any]:
            return spread_if_dear(partial(_measure, store, function), pieces, len(pieces), spread)

        fewest = min(estimator.batch_size, max(1, BATCH_VALUES // values))
        held_out: list[tuple[Split, range]] = [
            ("val", range(from_val)),
            ("train", range(fitted, total - from_val)),
        ]
        typicality = Typicality.fit(
            examples,
            _pieces(store, "train", range(fitted), fewest),
            [piece for own in held_out for piece in _pieces(store, *own, fewest)],
            preparation,
            estimator.priors.names,
            weigher,
            survey.templates,
            each=each,
        )
        return cls(typicality, weigher)

    def arrays(self) -> dict[str, Array]:
        """All that is saved of it, by name."""
        wiener = self.weigher and self.weigher.wiener
        own = wiener.state_dict() if wiener else {}
        return self.typicality.arrays() | {OWN_WEIGHTING + k: v.numpy() for k, v in own.items()}

    @classmethod
    def from_arrays(cls, estimator: NeuralEstimator, arrays: Mapping[str, Array]) -> Self:
        """The inverse of `arrays`."""
        typicality = Typicality.from_arrays(estimator.design.fields, estimator.priors.names, arrays)
        weigher = Weigher.unadapted(estimator) if typicality.viewer.gains.size else None
        if weigher and weigher.wiener:
            names = [name for name in arrays if name.startswith(OWN_WEIGHTING)]
            own = {name.removeprefix(OWN_WEIGHTING): torch.tensor(arrays[name]) for name in names}
            restore(weigher.wiener, own)
        return cls(typicality, weigher)

    def for_network(self, maps: Array) -> Tensor | None:
        """`Weigher.for_network`, which `objections` takes too."""
        return self.weigher.for_network(maps) if self.weigher else None

    def objections(self, maps: Array, weighted: Tensor | None) -> list[str | None]:
        """How each map differs from the training maps, if it does."""
        coefficients = self.weigher(maps, weighted) if self.weigher else None
        return self.typicality.objections(maps, coefficients)

    def relative_power(self, maps: Array, weighted: Tensor | None) -> Array | None:
        """`Typicality.relative_power`, or None if it looks through no filter."""
        weigher = self.weigher
        return self.typicality.relative_power(maps, weigher(maps, weighted)) if weigher else None

    def figure(
        self, experiment: Experiment, tables: Tables, maps: Array, posteriors: Mapping[str, Array]
    ) -> Figure:
        """Of one sky, `(channel × field, cell)`, with posteriors that are `(draw, parameter)`."""
        from cmbforge.analysis.figures.prediction import prediction_figure

        centres, own, low, high = self.typicality.spectra(maps[None])
        mask, fields = build_mask(experiment, tables), experiment.sky.fields
        names = experiment.priors.names
        return prediction_figure(
            maps, mask, fields, own, low, high, posteriors, names, band_centres=centres
        )


type _Piece = tuple[Split, Batch, slice]
"""Some rows of a batch of chunks."""


def _pieces(maps: MapSplits, split: Split, rows: range, fewest: int) -> list[_Piece]:
    sizes = maps.split(split).sizes
    return [
        (split, batch, slice(max(rows.start - batch.start, 0), rows.stop - batch.start))
        for batch in batches(sizes, fewest, rows.stop if rows else 0)
        if batch.start + sum(sizes[chunk] for chunk in batch.chunks) > rows.start
    ]


def _measure[Result](maps: MapSplits, function: Callable[[Array], Result], piece: _Piece) -> Result:
    split, batch, rows = piece
    return function(batch.read(maps.split(split)).maps[rows])
