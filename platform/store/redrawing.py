"""An experiment's maps with no store behind them: each chunk is simulated as it is read."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.parts.tables import Tables
from cmbforge.platform.store.layout import SplitLayout, StoredSplit
from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.simulator import Simulator


@dataclass(frozen=True)
class Redrawn:
    """The very maps that a store of the experiment would hold, from its tables."""

    experiment: Experiment
    tables: Tables

    @cached_property
    def simulator(self) -> Simulator:
        """It imports any class of the user's own."""
        return build_simulator(self.experiment, dict(self.tables))

    def draw(self, split: Split, samples: range) -> Samples:
        """The samples of one chunk."""
        sizes = self.experiment.data
        first_sky = {"train": 0, "val": sizes.train, "test": sizes.train + sizes.val}[split]
        return self.simulator.simulate(self.experiment.seed, split, samples, first_sky)

    def split(self, name: Split) -> RedrawnSplit:
        """The maps of that split."""
        return RedrawnSplit(self, SplitLayout.of(self.experiment, name, has_response=False))

    def __getstate__(self) -> dict[str, Any]:
        return vars(replace(self))


@dataclass(frozen=True)
class RedrawnSplit:
    """One split as `Chunks`."""

    maps: Redrawn
    layout: SplitLayout
    stored: StoredSplit | None = None
    """The summaries of the same samples."""

    @property
    def sizes(self) -> list[int]:
        """The number of samples in each chunk."""
        return self.layout.sizes

    def read(self, index: int) -> Samples:
        """The chunk of that number, which costs its simulation."""
        index = range(self.layout.chunk_count)[index]
        return self.maps.draw(self.layout.split, self.layout.samples(index))

    def skies(self) -> Array:
        """The id of each sample's sky, which only a store can give without drawing them."""
        if self.stored:
            return self.stored.skies()
        return np.concatenate([self.read(index).sky for index in range(len(self.sizes))])
