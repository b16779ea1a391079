"""Opening a finished store."""

import socket
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from upath import UPath

from cmbforge.platform.display import Shown, Summary
from cmbforge.platform.experiment.own_code import Allowed, require_allowed, simulation_classes
from cmbforge.platform.experiment.schema import Experiment, section_rows
from cmbforge.platform.folders import Location, as_path
from cmbforge.platform.store.chunks import ChunkedArray
from cmbforge.platform.store.layout import StoredSplit
from cmbforge.platform.store.record import EXAMPLE_MAPS, Record, without_summaries
from cmbforge.platform.store.redrawing import Redrawn, RedrawnSplit
from cmbforge.simulations.conventions import Array, Split, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.skies import SkyTraits

ROUNDING = 1e-4  # of the largest value, between machines


@dataclass(frozen=True, repr=False)
class Store(Shown):
    """Labelled maps in three splits that share no sky, on a disk or in a bucket.

    Attributes:
        path: Where it is. `xarray.open_zarr(path, group="train")` reads it too.
        allow: The classes of the user's own that may be imported to draw its maps again.
    """

    path: UPath
    record: Record
    allow: Allowed = ()

    @property
    def experiment(self) -> Experiment:
        """The one that its maps were made for."""
        return self.record.experiment

    @property
    def imported(self) -> bool:
        """Whether the maps are the user's own, and not drawn from the experiment's sky model."""
        return self.record.imported

    @property
    def identity(self) -> str:
        """A hash of all that the data depend on. A copy of the store has the same one."""
        return self.record.identity

    @property
    def traits(self) -> SkyTraits:
        """What the sky model said of itself."""
        return self.experiment.sky.traits

    @property
    def nuisances(self) -> list[str]:
        """The names of the columns of `Samples.nuisances`."""
        return self.record.nuisances or []

    @cached_property
    def mask(self) -> Array:
        """True where the sky is kept, `(cell,)`."""
        cells = cell_count(self.experiment.sky.nside)
        return ChunkedArray.whole("mask", (cells,), "|b1").read(self.path)

    @cached_property
    def tables(self) -> dict[str, Array]:
        """What was dear to compute or came from the user's files, for `build_simulator`."""
        return self.record.read_tables(self.path)

    def require_visible(self) -> None:
        """On a worker: refuse a path that holds nothing on this node, or other maps."""
        record = Record.read(self.path)
        if record is None or record.identity != self.identity:
            raise InputError(
                f"The node {socket.gethostname()} does not see the store {self.path}: use a file "
                "system that all nodes share, or s3:// or gs://."
            )

    def split(self, name: Split) -> StoredSplit | RedrawnSplit:
        """The maps of the split `name`: "train", "val" or "test".

        A store of summaries draws them again as they are read.

        Returns:
            Chunks, whose lengths are in `sizes`. `read(index)` gives one, with its `maps`
            `(sample, channel × field, cell)`, `parameters` `(sample, parameter)`, `sky` ids and
            any `nuisances`. A damaged chunk raises `InputError`.
        """
        stored = self.stored(name)
        return (
            replace(self._redrawn.split(name), stored=stored) if self.record.summaries else stored
        )

    def stored(self, name: Split) -> StoredSplit:
        """A split as it lies on disk. In a store of summaries, those stand in `maps`."""
        return StoredSplit(self.path, self.record.layout(name))

    def redraws_faithfully(self) -> bool:
        """Whether `split` gives the skies that the store was made from, by its example maps.

        It does not if the sky's code or its random numbers have changed since.
        """
        if not self.record.summaries:
            return True
        before, now = self.tables[EXAMPLE_MAPS], self.split("test").read(0).maps
        return np.allclose(now, before, rtol=0, atol=ROUNDING * np.abs(before).max())

    @cached_property
    def _redrawn(self) -> Redrawn:
        require_allowed(simulation_classes(self.experiment), self.allow, f"The store {self.path}")
        return Redrawn(self.experiment, without_summaries(self.tables))

    def _shown(self) -> Summary:
        kind = "imported" if self.imported else "simulated"
        rows = [
            row for row in section_rows(self.experiment) if row[0] not in ("model:", "training:")
        ]
        kind = f"summaries of {kind}" if self.record.summaries else kind
        return f"Store of {kind} maps: {self.path}", rows, []


def open_store(path: Location, *, allow: Allowed = ()) -> Store:
    """Open a store whose writing has finished. Each chunk is checked as it is read.

    Args:
        path: The `out` of `simulate` or `import_maps`, or a run's `data.zarr`.
        allow: The classes of your own, as `package.module:Name`, that a store of summaries may
            import to draw its maps again.

    Returns:
        The store, with none of its maps read yet.

    Raises:
        InputError: If there is no store, or it is incomplete, damaged or of a newer format.
    """
    root = as_path(path)
    record = Record.read(root)
    if record is None:
        raise InputError(
            f"There is no store at {root}: give the --out of `cmbforge simulate` or `import`, "
            "or a run's data.zarr."
        )
    if not record.complete:
        command = "import" if record.imported else "simulate"
        raise InputError(
            f"The store {root} is incomplete: run the same `cmbforge {command}` again to finish it."
        )
    return Store(root, record, allow)
