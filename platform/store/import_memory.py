"""The user's maps, divided and checked as `import` does it, and held in memory."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.store.import_checks import ImportChecks, note_shared_skies, within_priors
from cmbforge.platform.store.import_listing import Listing
from cmbforge.platform.store.import_source import ImportSource
from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.samples import ChunksInMemory, Samples


class _HeldSplit(ChunksInMemory):
    def skies(self) -> Array:
        return np.concatenate([chunk.sky for chunk in self.chunks])


@dataclass(frozen=True)
class HeldMaps:
    """A `Dataset` with the very samples that `import` would store."""

    path: ClassVar[str] = "the arrays"
    imported: ClassVar[bool] = True

    experiment: Experiment
    identity: str
    mask: Array
    tables: dict[str, Array]
    nuisances: list[str]
    chunks: dict[Split, list[Samples]]

    def split(self, name: Split) -> _HeldSplit:
        """The maps of that split."""
        return _HeldSplit(self.chunks[name])


def hold_maps(
    experiment: Experiment, listed: Listing, options: MapOptions, given: Mapping[str, Array]
) -> HeldMaps:
    """Read, check and divide the maps. Tables that are `given` need no file of the experiment's."""
    listed = within_priors(listed, experiment)
    checks = ImportChecks(listed, experiment)
    source = ImportSource.divided(experiment, listed, options)
    checks.require_prior()
    held = _read(source, dict(given))
    sketches = source.by_row(Samples.join([*source.sketches.values()]).maps)
    if np.array_equal(skies := checks.true_skies(sketches, source.skies), source.skies):
        return held
    del held
    note_shared_skies(skies)
    return _read(ImportSource.divided(experiment, listed, options, skies), dict(given))


def _read(source: ImportSource, tables: dict[str, Array]) -> HeldMaps:
    nuisances = source.prepare(tables).nuisances
    chunks: dict[Split, list[Samples]] = {split: [] for split in SPLITS}
    for split, samples in source.chunks(tables):
        chunks[split].append(samples)
    digest = hashlib.sha256()
    for sketched in source.sketches.values():
        digest.update(sketched.maps.tobytes() + sketched.parameters.tobytes())
    return HeldMaps(
        source.experiment, digest.hexdigest(), source.mask(tables), tables, nuisances, chunks
    )
