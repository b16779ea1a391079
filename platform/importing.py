"""`cmbforge import`: the user's own simulations into a store."""

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Unpack

import numpy as np
from numpy.typing import ArrayLike

from cmbforge.platform.experiment.loading import ExperimentSource, load_experiment
from cmbforge.platform.files.map_facts import MapFacts, options_from
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.files.map_sources import MapSource
from cmbforge.platform.folders import Location, as_path
from cmbforge.platform.runtime.mapping import map_work
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.store import Store
from cmbforge.platform.store.chunks import DamagedChunkError
from cmbforge.platform.store.import_checks import ImportChecks, note_shared_skies, within_priors
from cmbforge.platform.store.import_listing import list_arrays, list_files, stacked
from cmbforge.platform.store.import_source import FOUND_SKIES, ImportSource
from cmbforge.platform.store.record import Record
from cmbforge.platform.store.sketching import sketch_splits
from cmbforge.platform.store.writing import write_store
from cmbforge.simulations.conventions import SPLITS, Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.samples import Samples


class _SharedSkiesError(InputError):
    """The maps show other skies than the table does, so the splits must be drawn again."""

    def __init__(self, skies: Array) -> None:
        self.skies = skies


def import_maps(
    experiment: ExperimentSource,
    folder: MapSource,
    table: str | Path | Mapping[str, ArrayLike],
    out: Location,
    *,
    options: MapOptions = NO_OPTIONS,
    table_columns: Sequence[str] | None = None,
    workers: int | None = None,
    address: str | None = None,
    **facts: Unpack[MapFacts],
) -> Store:
    """Turn your own simulations, as files or as an array, into a store.

    They are brought to the experiment's grid, beam and mask, and prepared as real maps are. Maps
    that share a sky go into one split. Run again, it makes only what is missing or damaged.

    Args:
        experiment: Its priors are what the values were drawn from, and its `data` section gives the
            proportions of the splits. Its sky model is not run, and its noise and foregrounds are
            not added: they only tell a network how to weight the maps.
        folder: A folder of FITS or .npy files with one map each. Or the maps themselves, as an
            array or one .npy file: `(sample, channel × field, cell)` or `(sample, cell)`.
        table: For a folder, the table that lists its files and their parameters. For an array, each
            parameter's values by name, `(sample,)`. A column `sky` ties together the maps of one
            realisation, and the columns that `sky.nuisance` names are stored too.
        out: The folder or URL of the store.
        options: The `facts` as one object, in place of them.
        table_columns: Names for all the table's columns in order, where its header has none.
        workers: How many tasks run at a time. By default, one for each core.
        address: The Ray cluster to join. By default `RAY_ADDRESS`, or a private Ray if one pays.
        **facts: What no header says, as in `MapFacts`. An array needs `unit` and `ordering`.

    Returns:
        The complete store.

    Raises:
        InputError: If a map cannot be read, the values do not fit the priors, too few skies are
            distinct, or `out` holds something else.
    """
    options = options_from(facts, options)
    experiment = load_experiment(experiment)
    if not isinstance(table, str | PathLike):
        listed = list_arrays(experiment, stacked(folder), table)
    elif isinstance(folder, str | PathLike):
        listed = list_files(experiment, Path(folder), table, table_columns)
    else:
        raise InputError(
            "An array of maps has no files for a table to list: give its parameters as a dict."
        )
    listed = within_priors(listed, experiment)
    checks = ImportChecks(listed, experiment)
    divide = partial(ImportSource.divided, experiment, listed, options)
    stated, earlier = divide(), Record.read(as_path(out))
    was_complete = earlier is not None and earlier.complete and earlier.inputs == stated.inputs
    if not was_complete:
        checks.require_prior()

    def true_skies(store: Store | None) -> Array:
        return checks.true_skies(_sketches(stated, store, workers), stated.skies)

    def check(store: Store) -> None:
        if not np.array_equal(skies := true_skies(store), stated.skies):
            raise _SharedSkiesError(skies)

    with ray_session(address, workers=workers, lazy=True):
        if earlier and FOUND_SKIES in earlier.tables:
            skies = _found_before(earlier, out)
            skies = true_skies(None) if skies is None else skies
            if (
                len(skies) == len(listed.values)
                and (found := divide(skies)).inputs == earlier.inputs
            ):
                return write_store(found, out, workers=workers)
        try:
            store = write_store(stated, out, workers=workers, check=None if was_complete else check)
        except _SharedSkiesError as shared:
            note_shared_skies(shared.skies)
            return write_store(divide(shared.skies), out, workers=workers)
        if earlier and was_complete and earlier.files is None:  # 0.1.0 wrote it, unchecked
            _require_apart(true_skies(store), stated, store)
        return store


def _sketches(source: ImportSource, store: Store | None, workers: int | None) -> Array:
    """In the order of the table's rows. With no store, they come from the maps themselves."""
    if store is None:
        deque(source.chunks({}), maxlen=0)
        sketched = Samples.join([*source.sketches.values()])
    else:
        read = partial(map_work, core_seconds=0, workers=workers)  # Ray reads what Ray has written
        sketched = sketch_splits(store, *SPLITS, known=source.sketches, map=read)
    source.sketches.clear()
    return source.by_row(sketched.maps)


def _found_before(record: Record, out: Location) -> Array | None:
    """The skies by which the store at `out` was divided, or None if that table is damaged."""
    try:
        return record.table(FOUND_SKIES).read(as_path(out))
    except DamagedChunkError:
        return None


def _require_apart(skies: Array, source: ImportSource, store: Store) -> None:
    counts = [len(np.unique(skies[rows])) for rows in source.rows.values()]
    if sum(counts) > len(np.unique(skies)):
        raise InputError(
            f"{store.path} is whole, but has the same skies in several splits, which makes a "
            "model look better than it is: import into a new folder, and train on that."
        )
