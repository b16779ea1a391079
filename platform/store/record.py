"""What a store says about itself, in the attributes of its root group."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from importlib.metadata import version
from typing import Any, Self

import numpy as np
from upath import UPath

from cmbforge.platform.experiment.loading import recorded_experiment
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.store.chunks import ChunkedArray
from cmbforge.platform.store.layout import SplitLayout
from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.errors import InputError

FORMAT_VERSION = 4
ROOT_FILE = "zarr.json"
DATA_SECTIONS = ("seed", "sky", "instrument", "data")
"""The sections of an experiment that its maps depend on."""
PACKAGES = ("cmbforge", "numpy", "scipy", "healpy", "ducc0", "camb", "zarr")
SUMMARY_TABLES = "summaries/"  # before the names of those that only a store of summaries has
EXAMPLE_MAPS = f"{SUMMARY_TABLES}maps"
"""The table with the first few test maps."""


@dataclass(frozen=True)
class Record:
    """All that a store knows of how it was made."""

    settings: dict[str, Any]
    """The experiment as it was written. It is never filled in with a later release's defaults,
    so that the store's identity, which its runs hold, cannot change."""
    inputs: str
    """A hash of all the user's files that the maps were made from."""
    imported: bool
    has_response: bool
    tables: dict[str, dict[str, Any]]
    """The `shape`, `dtype` and `sha256` of each table."""
    versions: dict[str, str]
    complete: bool = False
    files: dict[str, str] | None = None
    """A hash of the contents of each file that the experiment names. None in a store of 0.1.0."""
    nuisances: list[str] | None = None
    """The names of those whose values are stored. Format 1 has none."""
    traits: dict[str, Any] | None = None
    """What the sky model said of itself. Format 1 has none."""
    compressed_to: float | None = None
    """The share of the sky that is kept, if that is so small that the maps are compressed."""
    summaries: dict[str, Any] | None = None
    """If it holds those in place of maps: the network's `key`, their `length`, the number of
    `components` of a training sky or 0, and `has_line` if they have a response."""
    cmbforge_format: int = FORMAT_VERSION

    @classmethod
    def new(
        cls,
        experiment: Experiment,
        inputs: str,
        tables: Mapping[str, Array],
        *,
        imported: bool,
        has_response: bool,
        nuisances: Sequence[str] = (),
        files: dict[str, str] | None = None,
        compressed_to: float | None = None,
        summaries: dict[str, Any] | None = None,
    ) -> Self:
        """Of a store that is about to be written."""
        versions = {package: version(package) for package in PACKAGES}
        settings, described = experiment.resolved(), describe_tables(tables)
        return cls(
            settings,
            inputs,
            imported,
            has_response,
            described,
            versions,
            files=files,
            nuisances=list(nuisances),
            traits=asdict(experiment.sky.traits),
            compressed_to=None if summaries else compressed_to,
            summaries=summaries,
        )

    @classmethod
    def read(cls, root: UPath) -> Self | None:
        """The record at `root`, or None if there is no cmbforge store."""
        try:
            attributes = json.loads(root.fs.cat_file((root / ROOT_FILE).path))["attributes"]
            stored_version = attributes["cmbforge_format"]
        except FileNotFoundError, NotADirectoryError, KeyError, TypeError:
            return None
        except ValueError:
            raise _unreadable(root) from None
        if stored_version not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"{root} is in store format {stored_version}, and this cmbforge reads up to "
                f"{FORMAT_VERSION}: upgrade cmbforge."
            )
        if attributes.pop("sha256", None) != _digest(attributes):
            raise _unreadable(root)
        attributes["settings"] = attributes["experiment"]
        return cls(**{field.name: attributes.get(field.name) for field in fields(cls)})

    @cached_property
    def experiment(self) -> Experiment:
        """The settings, checked."""
        return recorded_experiment(self.settings, self.traits)

    def attributes(self) -> dict[str, Any]:
        """As the root group holds it, with a checksum."""
        attributes = {name: value for name, value in asdict(self).items() if value is not None}
        attributes |= {"experiment": attributes.pop("settings")}
        return attributes | {"sha256": _digest(attributes)}

    @property
    def identity(self) -> str:
        """A hash of all that the data depend on."""
        data = [self.settings[section] for section in DATA_SECTIONS]
        return _digest([data, self.inputs, self.imported, self.tables, self.versions["cmbforge"]])

    def layout(self, split: Split) -> SplitLayout:
        """How that split is cut into chunks."""
        maps = SplitLayout.of(self.experiment, split, self.has_response, len(self.nuisances or ()))
        if self.summaries:
            return maps.summarised(self.summaries)
        return replace(maps, compressed_to=self.compressed_to)

    @property
    def stored_bytes(self) -> int:
        """The size of all its samples on disk."""
        return sum(self.layout(split).stored_bytes for split in SPLITS)

    def table(self, name: str) -> ChunkedArray:
        """Dots stand for slashes, since one table's name may begin another's."""
        table = self.tables[name]
        path = f"tables/{name.replace('/', '.')}"
        return ChunkedArray.whole(path, tuple(table["shape"]), table["dtype"])

    def read_tables(self, root: UPath) -> dict[str, Array]:
        """All of them, each checked, from the store at `root`."""
        return {name: self.table(name).read(root) for name in self.tables}


def without_summaries(tables: Mapping[str, Array]) -> dict[str, Array]:
    """Those that a store of the maps would have."""
    return {name: tables[name] for name in tables if not name.startswith(SUMMARY_TABLES)}


def describe_tables(tables: Mapping[str, Array]) -> dict[str, dict[str, Any]]:
    """The `shape`, `dtype` and `sha256` of each."""
    descriptions = {}
    for name in sorted(tables):
        table = np.asarray(tables[name])
        dtype = table.dtype.newbyteorder("<").str
        digest = hashlib.sha256(np.ascontiguousarray(table, dtype).data).hexdigest()
        descriptions[name] = {"shape": list(table.shape), "dtype": dtype, "sha256": digest}
    return descriptions


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _unreadable(root: UPath) -> InputError:
    return InputError(
        f"{root / ROOT_FILE} is damaged or was edited: restore it, or make the store again in a "
        "new folder."
    )
