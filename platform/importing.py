"""`cmbforge import`: the user's own simulations into a store."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from cmbforge.platform.assembly import (
    build_instrument,
    build_mask,
    build_preparation,
    input_digest,
    map_target,
)
from cmbforge.platform.assembly.inputs import stamp
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.experiment.schema import DataSettings, Experiment
from cmbforge.platform.files.conform import MapTarget
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.files.maps import count_maps
from cmbforge.platform.files.parameter_table import ParameterTable, read_parameters
from cmbforge.platform.files.skies import read_sky
from cmbforge.platform.folders import Location
from cmbforge.platform.progress import note
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.store import Store
from cmbforge.platform.store.source import Draw
from cmbforge.platform.store.writing import write_store
from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.preparation import Preparation
from cmbforge.simulations.samples import Samples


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
    """Store the maps of `folder` that the CSV `table` lists, one file a row.

    They are brought to the experiment's grid, beam and mask, and prepared as real maps are. Its
    sky model is not run, and its noise and foregrounds are not added: they only tell a network how
    to weight the maps. Run again, it makes only what is missing or damaged.
    """
    experiment = load_experiment(experiment)
    listed = read_parameters(table, list(experiment.sky.priors), columns=table_columns)
    if (count := len(listed.files[0])) not in (1, len(experiment.instrument.all_channels)):
        raise InputError(
            f"{table} has {count} columns of files, and the experiment "
            f"{len(experiment.instrument.all_channels)} channel(s): give one column for each "
            "channel, in their order."
        )
    parameters = _parameters(listed, experiment, table)
    skies = _sky_ids(listed)
    rows = split_by_sky(skies, experiment.data, rng=np.random.default_rng(experiment.seed))
    sizes = DataSettings(**{split: len(rows[split]) for split in SPLITS})
    source = _Files(
        experiment.model_copy(update={"data": sizes}),
        inputs="",
        folder=Path(folder).expanduser().resolve(),
        names=listed.files,
        options=options,
        parameters=parameters,
        skies=skies,
        rows=rows,
    )
    with ray_session(address, workers=workers, lazy=True):
        return write_store(replace(source, inputs=_digest(source)), out, workers=workers)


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
    if listed.sky is None:
        note("The table has no column named 'sky', so each map is taken to be a sky of its own.")
    names = listed.sky or [files[0] for files in listed.files]
    if all(name.isdecimal() and len(name) < 19 for name in names):
        return np.array([int(name) for name in names])
    return np.array([int(hashlib.sha256(name.encode()).hexdigest()[:15], 16) for name in names])


@dataclass(frozen=True)
class _Files:
    experiment: Experiment
    inputs: str
    folder: Path
    names: list[tuple[str, ...]]
    options: MapOptions
    parameters: Array
    skies: Array
    rows: dict[Split, Array]
    imported: bool = True

    def prepare(self, tables: dict[str, Array]) -> bool:
        build_instrument(self.experiment, tables)
        self.open(tables)("train", range(1))  # most faults show in any one file
        return False

    def mask(self, tables: dict[str, Array]) -> Array:
        return build_mask(self.experiment, tables)

    def open(self, tables: dict[str, Array]) -> Draw:
        target = map_target(self.experiment, tables)
        return partial(self._draw, target, build_preparation(self.experiment, tables))

    def _draw(
        self, target: MapTarget, preparation: Preparation, split: Split, samples: range
    ) -> Samples:
        rows = self.rows[split][samples.start : samples.stop]
        maps = np.concatenate([self._read(row, target) for row in rows])
        key = (SPLITS.index(split), samples.start)
        rng = np.random.default_rng(np.random.SeedSequence(self.experiment.seed, spawn_key=key))
        return Samples(preparation(maps, rng=rng), self.parameters[rows], self.skies[rows])

    def _read(self, row: int, target: MapTarget) -> Array:
        files = [self.folder / name for name in self.names[row]]
        if (count := count_maps(files[0])) > 1:
            raise InputError(f"{files[0]} holds {count} maps for one row: save one in each file.")
        return next(read_sky(files, self.experiment, target, self.options))


def _digest(source: _Files) -> str:
    options = _spelled(source.options)
    digest = hashlib.sha256(f"{input_digest(source.experiment)} {options}".encode())
    for array in (source.parameters, source.skies, *source.rows.values()):
        digest.update(array.tobytes())
    for name in chain(*source.names):
        path = source.folder / name
        if not path.is_file():
            raise InputError(f"{path} does not exist: correct the folder, or its row in the table.")
        digest.update(stamp(path))
    return digest.hexdigest()


def _spelled(options: MapOptions) -> str:
    """Stores keep a hash of this text, so an option beyond the first five counts only when set."""
    items = enumerate(vars(options).items())
    given = [f"{name}={value!r}" for number, (name, value) in items if number < 5 or value]
    return f"MapOptions({', '.join(given)})"
