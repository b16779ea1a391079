"""The source of a store of summaries: maps, and the network's first stage to pass them through."""

from dataclasses import dataclass, replace
from typing import Any

import torch

from cmbforge.platform.assembly import build_instrument, build_mask, build_simulator
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.models.inspector import Inspector
from cmbforge.platform.models.saved import new_estimator
from cmbforge.platform.parts.tables import Tables
from cmbforge.platform.runtime.progress import progress
from cmbforge.platform.store import Store
from cmbforge.platform.store.dataset import MapSplits
from cmbforge.platform.store.layout import SplitLayout
from cmbforge.platform.store.record import EXAMPLE_MAPS, without_summaries
from cmbforge.platform.store.redrawing import Redrawn
from cmbforge.platform.store.source import Contents, Draw, Origin
from cmbforge.platform.summaries.stage import COMPONENTS, FIXED, TYPICALITY, Stage
from cmbforge.simulations.components import Components
from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.threads import Spread
from cmbforge.training.data.fixed_stage import FixedStage
from cmbforge.training.data.survey import maps_to_adapt
from cmbforge.training.estimator import NeuralEstimator
from cmbforge.training.networks import Staged, Summarising
from cmbforge.training.threads import torch_threads

FEW_SKIES = 20_000  # with more to train on, mixing would cost more than it gives
CPU = torch.device("cpu")


def components_for(
    experiment: Experiment, network: Summarising, simulator: Simulator, survey: Survey
) -> Components | None:
    """Those that simulated training skies are drawn in, where that pays."""
    if not network.is_quadratic or experiment.data.train > FEW_SKIES:
        return None
    return Components.of(simulator, survey)


@dataclass(frozen=True)
class SummarySource:
    """A `Source` whose tasks reduce each map as soon as they have drawn it or read it.

    Attributes:
        experiment: Its network has the `key`.
        origin: What the maps are of: a new simulation, or a finished store.
        spread: It shares out the fit of the check for strange maps.
        stored: The store to read the maps from. Without one they are drawn.
    """

    experiment: Experiment
    key: dict[str, Any]
    origin: Origin
    spread: Spread
    stored: Store | None = None

    @property
    def inputs(self) -> str:
        """As `Source.inputs`."""
        return self.origin.inputs

    @property
    def files(self) -> dict[str, str] | None:
        """As `Source.files`."""
        return self.origin.files

    @property
    def imported(self) -> bool:
        """As `Source.imported`."""
        return self.origin.imported

    def prepare(self, tables: Tables) -> Contents:
        """Set up the first stage and the check for strange maps, and add both to the tables."""
        contents, stage = self.origin.prepare(tables), Stage(tables)
        maps, survey = self._maps(tables), self._survey(tables)
        estimator = new_estimator(self.experiment, survey.mask)
        network, train = estimator.network, maps.split("train")
        assert isinstance(network, Summarising)
        with torch_threads(1), progress("Setting up the weighting", 2) as bar:
            pilot = torch.as_tensor(maps_to_adapt(train))
            stage.keep(FIXED, {k: v.numpy() for k, v in network.adapt_fixed(survey, pilot).items()})
            fixed = _fixed_stage(estimator)
            length = fixed.through(pilot[:1].numpy()).shape[1]
            del pilot
            bar.advance()
            preparation = build_instrument(self.experiment, tables).preparation
            inspector = Inspector.fit(estimator, maps, survey, preparation, self.spread)
            stage.keep(TYPICALITY, inspector.arrays())
            has_line = contents.has_response and fixed.suits(train)
            bar.advance()
        components = None
        if self.stored is None:
            tables[EXAMPLE_MAPS] = maps.split("test").read(0).maps
            simulator = build_simulator(self.experiment, tables)
            if components := components_for(self.experiment, network, simulator, survey):
                stage.keep(COMPONENTS, vars(components))
        summaries = {
            "key": self.key,
            "length": length,
            "components": len(components.spectra) if components else 0,
            "has_line": has_line,
        }
        return contents._replace(summaries=summaries)

    def mask(self, tables: Tables) -> Array:
        """As `Source.mask`."""
        return build_mask(self.experiment, tables)

    def core_seconds(self, tables: Tables, layout: SplitLayout) -> float:
        """As `Source.core_seconds`."""
        network = new_estimator(self.experiment).network
        assert isinstance(network, Summarising)
        maps = SplitLayout.of(self.experiment, layout.split, layout.has_response)
        each = network.plan(self._survey(tables)).seconds * layout.passes
        return each + self.origin.core_seconds(tables, maps) * max(layout.components, 1)

    def open(self, tables: Tables) -> Draw:
        """As `Source.open`."""
        estimator = new_estimator(self.experiment, self.mask(tables))
        Stage(tables).install(estimator)
        return _Summariser(self.experiment, estimator, self._maps(tables), Stage(tables).components)

    def _maps(self, tables: Tables) -> MapSplits:
        return self.stored or Redrawn(self.experiment, without_summaries(tables))

    def _survey(self, tables: Tables) -> Survey:
        tables = without_summaries(tables)
        sky = None if self.imported else build_simulator(self.experiment, tables).sky
        return Survey.of(
            build_instrument(self.experiment, tables), self.experiment.sky.parameters, sky
        )


def _fixed_stage(estimator: NeuralEstimator) -> FixedStage:
    assert isinstance(estimator.network, Staged)
    return FixedStage(estimator.network.fixed, estimator.priors, CPU)


@dataclass(frozen=True)
class _Summariser:
    """Works through a chunk of summaries, with only a batch of its maps in memory at a time."""

    experiment: Experiment
    estimator: NeuralEstimator
    maps: MapSplits
    components: Components | None

    def __call__(self, split: Split, samples: range) -> Samples:
        rows = SplitLayout.of(self.experiment, split, has_response=False).rows
        size = rows * max(self.estimator.batch_size // rows, 1)
        pieces = (samples[start : start + size] for start in range(0, len(samples), size))
        reduce = self._apart if split == "train" and self.components else self._whole
        with torch_threads(1):
            return Samples.join([reduce(split, piece, rows) for piece in pieces])

    def _whole(self, split: Split, samples: range, rows: int) -> Samples:
        chunks, fixed = self.maps.split(split), _fixed_stage(self.estimator)
        maps = Samples.join([chunks.read(first // rows) for first in samples[::rows]])
        maps = maps[: len(samples)]
        return fixed(maps) if split == "train" else fixed.without_response(maps)

    def _apart(self, split: Split, samples: range, rows: int) -> Samples:
        assert self.components and isinstance(self.maps, Redrawn)
        drawn, points = self.components.draw(self.maps.simulator, self.experiment.seed, samples)
        products = self.estimator.products(drawn.maps)
        return replace(drawn, maps=self.components.combine(products, points), products=products)
