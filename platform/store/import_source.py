"""The user's maps as the source of a store's samples."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from cmbforge.analysis.provenance.sketches import Sketcher
from cmbforge.platform.assembly import (
    build_instrument,
    build_mask,
    build_preparation,
    input_digest,
    map_target,
)
from cmbforge.platform.assembly.observed import read_sky
from cmbforge.platform.experiment.schema import DataSettings, Experiment
from cmbforge.platform.files.conform import MapTarget
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.store.changes import file_digests
from cmbforge.platform.store.checking import Chunk
from cmbforge.platform.store.import_listing import Listing
from cmbforge.platform.store.import_splits import split_by_sky
from cmbforge.platform.store.layout import SplitLayout
from cmbforge.platform.store.sketching import sketched
from cmbforge.platform.store.source import Contents, Draw, reading_seconds
from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.samples import Samples

FOUND_SKIES = "found_skies"  # the store's table of each row's sky, where the maps corrected them


@dataclass(frozen=True)
class ImportSource:
    """A `Source` that reads and prepares the maps of a listing."""

    experiment: Experiment
    """With the true sizes of the splits."""
    listed: Listing
    options: MapOptions
    skies: Array
    rows: dict[Split, Array]
    skies_were_found: bool
    imported: bool = True
    sketches: dict[Chunk, Samples] = field(default_factory=dict)
    """Of the chunks that this process has drawn, which spares reading them back."""

    @classmethod
    def divided(
        cls,
        experiment: Experiment,
        listed: Listing,
        options: MapOptions,
        found: Array | None = None,
    ) -> Self:
        """Divided by the skies that were `found` in the maps, or else by the listing's."""
        skies = listed.skies if found is None else found
        rows = split_by_sky(skies, experiment.data, rng=np.random.default_rng(experiment.seed))
        sizes = DataSettings.model_validate({split: len(rows[split]) for split in SPLITS})
        experiment = experiment.model_copy(update={"data": sizes})
        return cls(experiment, listed, options, skies, rows, skies_were_found=found is not None)

    def prepare(self, tables: dict[str, Array]) -> Contents:
        """Add the instrument's tables, and read one map, in which most faults show."""
        build_instrument(self.experiment, tables)
        self._read(self.rows["train"][:1], map_target(self.experiment, tables))
        if self.skies_were_found:
            tables[FOUND_SKIES] = self.skies
        return Contents(False, list(self.listed.nuisances))

    @property
    def files(self) -> dict[str, str]:
        """As `Record.files`."""
        return file_digests(self.experiment)

    def core_seconds(self, tables: dict[str, Array], layout: SplitLayout) -> float:
        """As `Origin.core_seconds`."""
        return reading_seconds(layout)

    def mask(self, tables: dict[str, Array]) -> Array:
        """True where the sky is kept, `(cell,)`."""
        return build_mask(self.experiment, tables)

    def open(self, tables: dict[str, Array]) -> Draw:
        """The function that reads a split's samples, and keeps their sketches."""
        target = map_target(self.experiment, tables)
        sketcher = Sketcher.of(self.experiment.sky.fields, self.mask(tables))
        return partial(self._draw, target, build_preparation(self.experiment, tables), sketcher)

    @cached_property
    def inputs(self) -> str:
        """A hash of all that the samples depend on, beside the experiment's settings."""
        options = _spelled(self.options)
        digest = hashlib.sha256(f"{input_digest(self.experiment)} {options}".encode())
        listed = self.listed
        for array in (listed.values, self.skies, *self.rows.values(), *listed.nuisances.values()):
            digest.update(array.tobytes())
        for stamp in listed.maps.stamps():
            digest.update(stamp)
        return digest.hexdigest()

    def layout(self, split: Split) -> SplitLayout:
        """How that split is cut into chunks."""
        return SplitLayout.of(self.experiment, split, has_response=False)

    def by_row(self, values: Array) -> Array:
        """From the order of the splits' samples to that of the listing."""
        return np.asarray(values[np.argsort(np.concatenate([*self.rows.values()]))])

    def chunks(self, tables: dict[str, Array]) -> Iterator[tuple[Split, Samples]]:
        """Read every chunk of every split, in order."""
        draw = self.open(tables)
        for layout in map(self.layout, SPLITS):
            for index in range(layout.chunk_count):
                yield layout.split, draw(layout.split, layout.samples(index))

    def _draw(
        self,
        target: MapTarget,
        preparation: Preparation,
        sketcher: Sketcher,
        split: Split,
        samples: range,
    ) -> Samples:
        rows = self.rows[split][samples.start : samples.stop]
        maps = self._read(rows, target)
        key = (SPLITS.index(split), samples.start)
        rng = np.random.default_rng(np.random.SeedSequence(self.experiment.seed, spawn_key=key))
        drawn = Samples(preparation(maps, rng=rng), self.listed.values[rows], self.skies[rows])
        if columns := self.listed.nuisances.values():
            drawn = replace(drawn, nuisances=np.column_stack([own[rows] for own in columns]))
        self.sketches[split, samples.start // self.layout(split).rows] = sketched(drawn, sketcher)
        return drawn

    def _read(self, rows: Array, target: MapTarget) -> Array:
        each = self.listed.maps.sources(rows)
        readers = (read_sky(sources, self.experiment, target, self.options) for sources in each)
        return np.concatenate([batch[:, 0] for reader in readers for batch in reader])


def _spelled(options: MapOptions) -> str:
    """Stores keep a hash of this text, so an option beyond the first five counts only when set."""
    items = enumerate(vars(options).items())
    given = [f"{name}={value!r}" for number, (name, value) in items if number < 5 or value]
    return f"MapOptions({', '.join(given)})"
