"""The user's files as the source of a store's samples."""

import hashlib
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from cmbforge.analysis.provenance.sketches import Sketcher
from cmbforge.platform.assembly import (
    build_instrument,
    build_mask,
    build_preparation,
    input_digest,
    map_target,
)
from cmbforge.platform.assembly.inputs import stamp
from cmbforge.platform.assembly.observed import read_sky
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.conform import MapTarget
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.files.maps import count_maps
from cmbforge.platform.store.checking import Chunk
from cmbforge.platform.store.layout import SplitLayout
from cmbforge.platform.store.sketching import sketched
from cmbforge.platform.store.source import Draw
from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.samples import Samples

FOUND_SKIES = "found_skies"  # the store's table of each row's sky, where the maps corrected them


@dataclass(frozen=True)
class Files:
    experiment: Experiment
    inputs: str
    folder: Path
    names: list[tuple[str, ...]]
    options: MapOptions
    parameters: Array
    skies: Array
    rows: dict[Split, Array]
    skies_were_found: bool
    imported: bool = True
    sketches: dict[Chunk, Samples] = field(default_factory=dict)
    """Of the chunks that this process has drawn, which spares reading them back."""

    def prepare(self, tables: dict[str, Array]) -> bool:
        build_instrument(self.experiment, tables)
        self._read(self.rows["train"][0], map_target(self.experiment, tables))  # most faults show
        if self.skies_were_found:
            tables[FOUND_SKIES] = self.skies
        return False

    def mask(self, tables: dict[str, Array]) -> Array:
        return build_mask(self.experiment, tables)

    def open(self, tables: dict[str, Array]) -> Draw:
        target = map_target(self.experiment, tables)
        sketcher = Sketcher.of(self.experiment.sky.fields, self.mask(tables))
        return partial(self._draw, target, build_preparation(self.experiment, tables), sketcher)

    def digest(self) -> str:
        """A hash of all that the samples depend on, beside the experiment's settings."""
        options = _spelled(self.options)
        digest = hashlib.sha256(f"{input_digest(self.experiment)} {options}".encode())
        for array in (self.parameters, self.skies, *self.rows.values()):
            digest.update(array.tobytes())
        for name in chain(*self.names):
            path = self.folder / name
            if not path.is_file():
                raise InputError(
                    f"{path} does not exist: correct the folder, or its row in the table."
                )
            digest.update(stamp(path))
        return digest.hexdigest()

    def layout(self, split: Split) -> SplitLayout:
        return SplitLayout.of(self.experiment, split, has_response=False)

    def _draw(
        self,
        target: MapTarget,
        preparation: Preparation,
        sketcher: Sketcher,
        split: Split,
        samples: range,
    ) -> Samples:
        rows = self.rows[split][samples.start : samples.stop]
        maps = np.concatenate([self._read(row, target) for row in rows])
        key = (SPLITS.index(split), samples.start)
        rng = np.random.default_rng(np.random.SeedSequence(self.experiment.seed, spawn_key=key))
        drawn = Samples(preparation(maps, rng=rng), self.parameters[rows], self.skies[rows])
        self.sketches[split, samples.start // self.layout(split).rows] = sketched(drawn, sketcher)
        return drawn

    def _read(self, row: int, target: MapTarget) -> Array:
        files = [self.folder / name for name in self.names[row]]
        if (count := count_maps(files[0])) > 1:
            raise InputError(f"{files[0]} holds {count} maps for one row: save one in each file.")
        return next(read_sky(files, self.experiment, target, self.options))[:, 0]


def _spelled(options: MapOptions) -> str:
    """Stores keep a hash of this text, so an option beyond the first five counts only when set."""
    items = enumerate(vars(options).items())
    given = [f"{name}={value!r}" for number, (name, value) in items if number < 5 or value]
    return f"MapOptions({', '.join(given)})"
