"""The source of a store of summaries: maps, and the network's first stage to pass them through."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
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
from cmbforge.platform.summaries.stage import COMPONENTS, FIXED, REUSE, TYPICALITY, Stage
from cmbforge.simulations.components import Components
from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.pairing import PARTS, VARIANTS, Pairing, can_pair
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.threads import Spread
from cmbforge.training.data.fixed_stage import FixedStage
from cmbforge.training.data.survey import maps_to_adapt
from cmbforge.training.estimator import NeuralEstimator
from cmbforge.training.networks import Cleans, Staged, Summarising
from cmbforge.training.threads import torch_threads

FEW_SKIES = 20_000  # with more to train on, mixing would cost more than it gives
LONGEST_PAIRED = 2000  # numbers in a summary; the variants of a longer one are slow to read
NO_REUSE = {"components": 0}
CPU = torch.device("cpu")


def plan_reuse(
    experiment: Experiment, network: Summarising, simulator: Simulator, survey: Survey
) -> tuple[dict[str, int], Components | None]:
    """How simulated training skies are used again, where that pays.

    It gives that part of `Record.summaries`, and any components that they are drawn in.
    """
    if experiment.data.train > FEW_SKIES:
        return NO_REUSE, None
    if network.is_quadratic and (components := Components.of(simulator, survey)):
        return {"components": len(components.spectra)}, components
    is_short = isinstance(network, Cleans) and network.plan(survey).length <= LONGEST_PAIRED
    if is_short and can_pair(simulator):
        return {"components": PARTS, "variants": VARIANTS}, Components.of(simulator, survey)
    return NO_REUSE, None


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
            if not isinstance(network, Cleans):  # whose check is fitted to the summaries
                inspector = Inspector.fit(estimator, maps, survey, preparation, self.spread)
                stage.keep(TYPICALITY, inspector.arrays())
            has_line = contents.has_response and fixed.suits(train)
            bar.advance()
        reuse = NO_REUSE
        if self.stored is None:
            tables[EXAMPLE_MAPS] = maps.split("test").read(0).maps
            simulator = build_simulator(self.experiment, tables)
            reuse, components = plan_reuse(self.experiment, network, simulator, survey)
            stage.keep(REUSE, {name: np.array([count]) for name, count in reuse.items()})
            if components:
                stage.keep(COMPONENTS, vars(components))
        summaries = {"key": self.key, "length": length, **reuse, "has_line": has_line}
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
        return _Summariser(self.experiment, estimator, self._maps(tables), Stage(tables))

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
    stage: Stage

    def __call__(self, split: Split, samples: range) -> Samples:
        rows = SplitLayout.of(self.experiment, split, has_response=False).rows
        size = rows * max(self.estimator.batch_size // rows, 1)
        reduce = self._apart if split == "train" and self.stage.components else self._whole
        if split == "train" and self.stage.is_paired:
            reduce, size = self._paired, self._pairing.group
        pieces = (samples[start : start + size] for start in range(0, len(samples), size))
        with torch_threads(1):
            return Samples.join([reduce(split, piece, rows) for piece in pieces])

    def _whole(self, split: Split, samples: range, rows: int) -> Samples:
        chunks, fixed = self.maps.split(split), _fixed_stage(self.estimator)
        maps = Samples.join([chunks.read(first // rows) for first in samples[::rows]])
        maps = maps[: len(samples)]
        return fixed(maps) if split == "train" else fixed.without_response(maps)

    def _apart(self, split: Split, samples: range, rows: int) -> Samples:
        components = self.stage.components
        assert components and isinstance(self.maps, Redrawn)
        drawn, points = components.draw(self.maps.simulator, self.experiment.seed, samples)
        products = self.estimator.products(drawn.maps)
        return replace(drawn, maps=components.combine(products, points), products=products)

    def _paired(self, split: Split, samples: range, rows: int) -> Samples:
        network = self.estimator.network
        assert isinstance(network, Summarising)

        def weigh(maps: Array) -> Array:
            return self.estimator.weigh(maps)[:, 0].numpy()

        def reduce(weighted: Array) -> Array:
            return network.summarise(torch.empty(0), torch.as_tensor(weighted)[:, None]).numpy()

        return self._pairing.summarise(self.experiment.seed, samples, weigh, reduce)

    @property
    def _pairing(self) -> Pairing:
        assert isinstance(self.maps, Redrawn)
        return Pairing(self.maps.simulator, self.stage.components)
