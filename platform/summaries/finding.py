"""The summaries that a training reads: its store's own, or others that tasks make for it."""

import hashlib
import json
from dataclasses import dataclass, replace

from upath import UPath

from cmbforge.platform.experiment.own_code import own_classes
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.parts.tables import Tables
from cmbforge.platform.runtime.progress import note
from cmbforge.platform.runtime.spreading import Spreader
from cmbforge.platform.store import Store, open_store
from cmbforge.platform.store.checking import damage
from cmbforge.platform.store.chunks import DamagedChunkError
from cmbforge.platform.store.layout import SplitLayout
from cmbforge.platform.store.record import Record, without_summaries
from cmbforge.platform.store.source import Contents, reading_seconds
from cmbforge.platform.store.writing import write_store
from cmbforge.platform.summaries.making import SummarySource
from cmbforge.platform.summaries.stage import Stage, summary_key
from cmbforge.simulations.parts import is_own
from cmbforge.training.estimator import NeuralEstimator
from cmbforge.training.threads import torch_threads


def make_summaries(
    experiment: Experiment, store: Store, folder: UPath, *, workers: int | None, on_gpu: bool
) -> Store | None:
    """A store of the summaries that the experiment's network reads, made in `folder` if need be.

    It is None where the training reads the maps itself: for a network that has no summaries, and
    on stored maps for the user's own network or on a GPU.
    """
    key, own = summary_key(experiment), store.record.summaries
    if key and own and key == own["key"]:
        return store
    if own:
        note(f"{store.path} holds the summaries of another network, so its maps are drawn again.")
    # Imported maps that retrain a model are weighted by that model's sky.
    borrows_sky = store.imported and experiment.training.init_from
    if not key or borrows_sky or (not own and (on_gpu or is_own(experiment.model.name))):
        return None
    # Test skies with a response are scored on their maps, at several values.
    test = 2 if store.record.has_response else experiment.data.test
    data = experiment.data.model_copy(update={"test": test, "keep": "summaries"})
    experiment = experiment.model_copy(update={"seed": store.experiment.seed, "data": data})
    spread = Spreader(workers, bool(own_classes(experiment)), nside=experiment.sky.nside)
    source = SummarySource(experiment, key, _Stored(store), spread, None if own else replace(store))
    with torch_threads(1):
        return write_store(source, _place(folder, store, experiment), workers=workers)


def find_summaries(
    experiment: Experiment, estimator: NeuralEstimator, store: Store, folder: UPath
) -> Store | None:
    """The store, if there is one, whose test summaries are this estimator's of `store`'s maps."""
    if store.record.has_response or not (key := summary_key(experiment)):
        return None
    place, found = _place(folder, store, experiment), store
    if (record := Record.read(place)) and record.complete:
        found = open_store(place)
        if not _is_whole(found):  # then the maps serve
            return None
    own = found.record.summaries
    fits = own and own["key"] == key and Stage(found.tables).is_that_of(estimator)
    return found if fits else None


def _is_whole(summaries: Store) -> bool:
    test = summaries.stored("test")
    try:
        return bool(summaries.tables) and not any(damage(test, n) for n in range(len(test.sizes)))
    except DamagedChunkError:
        return False


def _place(folder: UPath, store: Store, experiment: Experiment) -> UPath:
    name = json.dumps([store.identity, summary_key(experiment)], sort_keys=True)
    return folder / f"{hashlib.sha256(name.encode()).hexdigest()[:12]}.zarr"


@dataclass(frozen=True)
class _Stored:
    """An `Origin` that is a finished store."""

    store: Store

    @property
    def inputs(self) -> str:
        return self.store.record.inputs

    @property
    def files(self) -> dict[str, str] | None:
        return self.store.record.files

    @property
    def imported(self) -> bool:
        return self.store.imported

    def prepare(self, tables: Tables) -> Contents:
        tables |= without_summaries(replace(self.store).tables)
        return Contents(self.store.record.has_response, self.store.nuisances)

    def core_seconds(self, tables: Tables, layout: SplitLayout) -> float:
        return reading_seconds(layout)
