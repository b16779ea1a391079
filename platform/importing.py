"""`cmbforge import`: the user's own simulations into a store."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.experiment.schema import DataSettings, Experiment
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.files.parameter_table import ParameterTable, read_parameters
from cmbforge.platform.folders import Location, as_path, resolved
from cmbforge.platform.runtime.progress import note
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.store import Store
from cmbforge.platform.store.chunks import DamagedChunkError
from cmbforge.platform.store.import_checks import ImportChecks
from cmbforge.platform.store.import_source import FOUND_SKIES, Files
from cmbforge.platform.store.record import Record
from cmbforge.platform.store.sketching import ChunkMapper, sketch_splits
from cmbforge.platform.store.writing import write_store
from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.errors import InputError


class _SharedSkiesError(InputError):
    """The maps show other skies than the table does, so the splits must be drawn again."""

    def __init__(self, skies: Array) -> None:
        self.skies = skies


def import_maps(
    experiment: str | Path | Experiment,
    folder: str | Path,
    table: str | Path,
    out: Location,
    *,
    options: MapOptions = NO_OPTIONS,
    table_columns: Sequence[str] | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> Store:
    """Store the maps of `folder` that `table` lists, one map a row.

    They are brought to the experiment's grid, beam and mask, and prepared as real maps are. Its
    sky model is not run, and its noise and foregrounds are not added: they only tell a network how
    to weight the maps. Maps that share a sky go into one split, and values that do not fit the
    priors are refused. Run again, it makes only what is missing or damaged.

    `table_columns` names the table's columns in order, where its header does not.
    """
    experiment = load_experiment(experiment)
    bands = [channel.frequency_ghz for channel in experiment.instrument.all_channels]
    listed = read_parameters(table, list(experiment.sky.priors), columns=table_columns, bands=bands)
    _require_channels(listed, experiment, table)
    listed = replace(listed, values=_parameters(listed, experiment, table))
    checks = ImportChecks(str(table), listed, experiment.sky)
    divide = partial(_files, experiment, resolved(str(folder)), listed, options)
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
                len(skies) == len(listed.files)
                and (found := divide(skies)).inputs == earlier.inputs
            ):
                return write_store(found, out, workers=workers)
        try:
            store = write_store(stated, out, workers=workers, check=None if was_complete else check)
        except _SharedSkiesError as shared:
            note(
                f"The {len(shared.skies):,} maps hold only {len(np.unique(shared.skies)):,} "
                "distinct skies: importing them again, with each sky in one split."
            )
            return write_store(divide(shared.skies), out, workers=workers)
        if earlier and was_complete and earlier.files is None:  # 0.1.0 wrote it, unchecked
            _require_apart(true_skies(store), stated, store)
        return store


def split_by_sky(
    skies: Array, proportions: DataSettings, *, rng: np.random.Generator
) -> dict[Split, Array]:
    """Each split's row numbers, shuffled: whole skies, in proportions as near as they allow."""
    _, sky_of_row, counts = np.unique(skies, return_inverse=True, return_counts=True)
    order = rng.permutation(len(counts))
    ends = np.cumsum(counts[order])
    last_test_start = np.count_nonzero(ends <= len(skies) - 2)  # a test needs two maps
    if last_test_start < 2:
        raise InputError(
            f"{len(skies)} maps of {len(counts)} skies are too few to divide between training, "
            "validation and test: give more skies."
        )
    shares = np.cumsum([proportions.train, proportions.val, proportions.test])
    nearest = [np.abs(ends - len(skies) * share / shares[-1]).argmin() + 1 for share in shares]
    val_start = min(nearest[0], last_test_start - 1)
    test_start = min(max(nearest[1], val_start + 1), last_test_start)
    split_of_row = np.digitize(np.argsort(order), [val_start, test_start])[sky_of_row]
    return {
        split: rng.permutation(np.flatnonzero(split_of_row == number))
        for number, split in enumerate(SPLITS)
    }


def _parameters(listed: ParameterTable, experiment: Experiment, table: str | Path) -> Array:
    """The columns that have a prior, in the priors' order."""
    priors = experiment.sky.priors
    columns = []
    for (name, (low, high)), values in zip(priors.items(), listed.values.T, strict=True):
        slack = 1e-6 * (high - low)  # for values that were rounded in writing
        outside = np.flatnonzero(~((values >= low - slack) & (values <= high + slack)))
        if outside.size:
            raise InputError(
                f"{table} gives {listed.files[outside[0]][0]} {name} = {values[outside[0]]:g}, "
                f"outside its prior [{low:g}, {high:g}]: set sky.priors.{name} to the range "
                f"simulated, [{values.min():g}, {values.max():g}] in this table."
            )
        columns.append(values.clip(low, high))
    if listed.others:
        note(f"Not in sky.priors, so not estimated: {', '.join(listed.others)}.")
    return np.stack(columns, axis=1)


def _sky_ids(listed: ParameterTable) -> Array:
    """The table's own ids if they are whole numbers, and otherwise a hash of each name."""
    names = listed.sky or [files[0] for files in listed.files]
    if all(name.isdecimal() and len(name) < 19 for name in names):
        return np.array([int(name) for name in names])
    return np.array([int(hashlib.sha256(name.encode()).hexdigest()[:15], 16) for name in names])


def _require_channels(listed: ParameterTable, experiment: Experiment, table: str | Path) -> None:
    count, channels = len(listed.files[0]), len(experiment.instrument.all_channels)
    if count not in (1, channels):
        raise InputError(
            f"{table} has {count} columns of files, and the experiment {channels} channel(s): "
            "give one column for each channel, in their order."
        )


def _files(
    experiment: Experiment,
    folder: Path,
    listed: ParameterTable,
    options: MapOptions,
    found: Array | None = None,
) -> Files:
    """Divided by the skies that were `found` in the maps, or else by the table's."""
    skies = _sky_ids(listed) if found is None else found
    rows = split_by_sky(skies, experiment.data, rng=np.random.default_rng(experiment.seed))
    sizes = DataSettings(**{split: len(rows[split]) for split in SPLITS})
    files = Files(
        experiment.model_copy(update={"data": sizes}),
        inputs="",
        folder=folder,
        names=listed.files,
        options=options,
        parameters=listed.values,
        skies=skies,
        rows=rows,
        skies_were_found=found is not None,
    )
    return replace(files, inputs=files.digest())


def _sketches(files: Files, store: Store | None, workers: int | None) -> Array:
    """In the order of the table's rows. With no store, they come from the files themselves."""
    if store is None:
        draw = files.open({})
        for layout in map(files.layout, SPLITS):
            for index in range(layout.chunk_count):
                draw(layout.split, layout.samples(index))
        in_store = np.concatenate([samples.maps for samples in files.sketches.values()])
    else:
        in_store = sketch_splits(store, *SPLITS, known=files.sketches, map=_mapper(workers)).maps
    files.sketches.clear()
    sketches: Array = in_store[np.argsort(np.concatenate([*files.rows.values()]))]
    return sketches


def _mapper(workers: int | None) -> ChunkMapper:
    """Ray reads back what Ray has written."""
    with ray_session(lazy=True) as session:
        if not session.wants_ray:
            return map
    from cmbforge.platform.runtime.tasks import bounded_map

    return partial(bounded_map, workers=workers)


def _found_before(record: Record, out: Location) -> Array | None:
    """The skies by which the store at `out` was divided, or None if that table is damaged."""
    try:
        return record.table(FOUND_SKIES).read(as_path(out))
    except DamagedChunkError:
        return None


def _require_apart(skies: Array, files: Files, store: Store) -> None:
    counts = [len(np.unique(skies[rows])) for rows in files.rows.values()]
    if sum(counts) > len(np.unique(skies)):
        raise InputError(
            f"{store.path} is whole, but has the same skies in several splits, which makes a "
            "model look better than it is: import into a new folder, and train on that."
        )
