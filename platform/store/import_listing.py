"""The user's simulations, one a row: files that a table lists, or an array with its parameters."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from cmbforge.platform.assembly.inputs import stamp
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.map_sources import MapArray, MapSource, origin_of
from cmbforge.platform.files.map_values import is_array
from cmbforge.platform.files.maps import count_maps
from cmbforge.platform.files.parameter_table import read_parameters
from cmbforge.platform.folders import resolved
from cmbforge.simulations.conventions import Array, cell_count, nside_of
from cmbforge.simulations.errors import InputError


class MapRows(Protocol):
    """The maps of a listing."""

    def sources(self, rows: Array) -> Iterator[Sequence[MapSource]]:
        """What `read_sky` takes, call by call, to give the maps of these rows in order."""

    def stamps(self) -> Iterator[bytes]:
        """Bytes that change if any map does."""

    def name(self, row: int) -> str:
        """What a message calls that map."""


@dataclass(frozen=True)
class Listing:
    """Maps with what is known of each."""

    name: str
    """What a message calls the parameters' source."""
    maps: MapRows
    values: Array
    """`(row, parameter)`, in the order of the priors."""
    nuisances: dict[str, Array]
    """The columns that `sky.nuisance` names, each `(row,)`."""
    skies: Array
    """The id that the user gives each row's realisation."""
    others: dict[str, list[str]]
    """The remaining columns as text: seeds, remarks, parameters with no prior."""


def list_files(
    experiment: Experiment, folder: str | Path, table: str | Path, columns: Sequence[str] | None
) -> Listing:
    """The files of `folder` that `table` lists. `columns` names the table's, in order."""
    bands = [channel.frequency_ghz for channel in experiment.instrument.all_channels]
    read = partial(read_parameters, table, columns=columns, bands=bands)
    listed = read(list(experiment.sky.priors))
    names = [name for name in experiment.sky.nuisance if name in listed.others]
    nuisances = dict(zip(names, read(names).values.T, strict=True)) if names else {}
    if (count := len(listed.files[0])) not in (1, len(bands)):
        raise InputError(
            f"{table} has {count} columns of files, and the experiment {len(bands)} channel(s): "
            "give one column for each channel, in their order."
        )
    skies = _sky_ids(listed.sky or [files[0] for files in listed.files])
    maps = _FileRows(resolved(str(folder)), listed.files)
    return Listing(str(table), maps, listed.values, nuisances, skies, listed.others)


def list_arrays(
    experiment: Experiment,
    maps: MapArray,
    parameters: Mapping[str, ArrayLike],
    sky: ArrayLike | None = None,
) -> Listing:
    """`stacked` maps, with one value for each in every column. `sky`, or that column, has ids."""
    count = len(maps.values)
    if not hasattr(parameters, "keys"):
        raise InputError("The parameters have no names: give them as {name: one value a map}.")
    columns = {str(name): np.asarray(values) for name, values in dict(parameters).items()}
    if sky is not None:
        columns["sky"] = np.asarray(sky)
    for name, column in columns.items():
        if column.shape not in ((count,), (count, 1)):
            raise InputError(
                f"{name} has the shape {column.shape}, and there are {count:,} maps: give one "
                "value for each, and the maps as (sample, field, cell) or (sample, cell)."
            )
    values = np.column_stack([_numbers(columns, name) for name in experiment.sky.priors])
    nuisances = {
        name: _numbers(columns, name) for name in experiment.sky.nuisance if name in columns
    }
    others = {
        name: [_text(value) for value in column.ravel().tolist()]
        for name, column in columns.items()
        if name not in experiment.sky.priors
    }
    skies = _sky_ids(others.pop("sky")) if "sky" in others else np.arange(count)
    return Listing("the parameter table", _ArrayRows(maps), values, nuisances, skies, others)


def stacked(maps: MapSource) -> MapArray:
    """Many maps, in memory or mapped from one .npy file, as `(sample, channel × field, cell)`."""
    origin = origin_of(maps, "the array of maps")
    if isinstance(origin, Path):
        if not is_array(origin):
            raise InputError(
                f"{origin} is no array of maps: give one, or a .npy file. A folder of maps goes "
                "to `import_maps` with the file of its table."
            )
        count_maps(origin)  # refuses a damaged file
        origin = MapArray(str(origin), np.load(origin, mmap_mode="r"))
    values = origin.values
    if not (2 <= values.ndim <= 4 and values.size) or values.shape[-1] != cell_count(
        nside_of(values)
    ):
        raise InputError(
            f"The maps have the shape {values.shape}: give them as (sample, field, cell) or "
            "(sample, cell), with 12 nside² cells."
        )
    return replace(origin, values=values.reshape(len(values), -1, values.shape[-1]))


@dataclass(frozen=True)
class _FileRows:
    folder: Path
    names: list[tuple[str, ...]]

    def sources(self, rows: Array) -> Iterator[Sequence[MapSource]]:
        for row in rows:
            files = [self.folder / name for name in self.names[row]]
            if (count := count_maps(files[0])) > 1:
                raise InputError(
                    f"{files[0]} holds {count} maps for one row: save one in each file."
                )
            yield files

    def stamps(self) -> Iterator[bytes]:
        for name in chain(*self.names):
            if not (path := self.folder / name).is_file():
                raise InputError(
                    f"{path} does not exist: correct the folder, or its row in the table."
                )
            yield stamp(path)

    def name(self, row: int) -> str:
        return self.names[row][0]


@dataclass(frozen=True)
class _ArrayRows:
    array: MapArray

    def sources(self, rows: Array) -> Iterator[Sequence[MapSource]]:
        yield [replace(self.array, values=self.array.values[rows])]

    def stamps(self) -> Iterator[bytes]:
        values = self.array.values
        yield f"{values.shape} {values.dtype} {self.array.unit}".encode()
        yield from (own.tobytes() for own in values)

    def name(self, row: int) -> str:
        return f"map {row}"


def _numbers(columns: Mapping[str, Array], name: str) -> Array:
    if name not in columns:
        raise InputError(
            f"{name} has a prior but no values, as there are only {', '.join(columns)}: give "
            "them, or remove its prior."
        )
    if columns[name].dtype.kind not in "fiu":
        raise InputError(f"The values of {name} are {columns[name].dtype}: give real numbers.")
    return columns[name].astype(float).ravel()


def _text(value: Any) -> str:
    """An id is the same whether it is held as 12 or as 12.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _sky_ids(names: Sequence[str]) -> Array:
    """The user's own ids if they are whole numbers, and otherwise a hash of each name."""
    if all(name.isdecimal() and len(name) < 19 for name in names):
        return np.array([int(name) for name in names])
    return np.array([int(hashlib.sha256(name.encode()).hexdigest()[:15], 16) for name in names])
