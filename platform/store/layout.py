"""Which arrays a split has, and how they are cut into chunks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from upath import UPath

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import write_atomically
from cmbforge.platform.store.chunks import ChunkedArray
from cmbforge.simulations.conventions import SPLITS, Array, Split, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.samples import Samples

# Random streams follow the chunks, so a change to either number changes every store.
CHUNK_BYTES = 3 * 2**20
MAX_CHUNK_ROWS = 1024

DIMENSIONS = {
    "maps": ("sample", "field", "cell"),
    "params": ("sample", "parameter"),
    "sky": ("sample",),
    "response": ("sample", "field", "cell"),
    "nuisances": ("sample", "nuisance"),
}
"""The arrays that a split may have, each named as in `Samples` but for `params`."""
_FIELDS = {"params": "parameters"}


@dataclass(frozen=True)
class SplitLayout:
    """A split of `size` samples, in chunks of `rows`."""

    split: Split
    size: int
    rows: int
    map_shape: tuple[int, int]
    parameter_count: int
    has_response: bool
    nuisance_count: int

    @classmethod
    def of(
        cls, experiment: Experiment, split: Split, has_response: bool, nuisance_count: int = 0
    ) -> Self:
        """As the experiment's sizes decide it."""
        size = getattr(experiment.data, split)
        cells = cell_count(experiment.sky.nside)
        # A band limit far above the grid's makes the coefficients, not the maps, fill the memory.
        values = max(cells, (experiment.sky.band_limit + 1) ** 2 // 4) * experiment.channel_count
        rows = max(1, min(CHUNK_BYTES // (4 * values), MAX_CHUNK_ROWS, size))
        shape = (experiment.channel_count, cells)
        return cls(
            split, size, rows, shape, len(experiment.sky.priors), has_response, nuisance_count
        )

    @property
    def chunk_count(self) -> int:
        """Of each of its arrays."""
        return -(-self.size // self.rows)

    @property
    def stored_bytes(self) -> int:
        """Of all its chunk files."""
        return self.chunk_count * sum(array.chunk_bytes for array in self.arrays.values())

    @cached_property
    def arrays(self) -> dict[str, ChunkedArray]:
        """By the names in `DIMENSIONS`."""
        kinds: dict[str, tuple[tuple[int, ...], str]] = {
            "maps": (self.map_shape, "<f4"),
            "params": ((self.parameter_count,), "<f8"),
            "sky": ((), "<i8"),
        }
        if self.has_response:
            kinds["response"] = kinds["maps"]
        if self.nuisance_count:
            kinds["nuisances"] = ((self.nuisance_count,), "<f8")
        return {
            name: ChunkedArray(f"{self.split}/{name}", (self.size, *shape), dtype, self.rows)
            for name, (shape, dtype) in kinds.items()
        }

    def samples(self, index: int) -> range:
        """The sample numbers in a chunk."""
        return range(index * self.rows, min((index + 1) * self.rows, self.size))


@dataclass(frozen=True)
class StoredSplit:
    """One split of a store as `Chunks`. It holds no open file, so threads and pickles are safe."""

    root: UPath
    layout: SplitLayout

    @cached_property
    def sizes(self) -> list[int]:
        """The number of samples in each chunk."""
        return [len(self.layout.samples(index)) for index in range(self.layout.chunk_count)]

    def read(self, index: int) -> Samples:
        """One chunk's samples. If it is missing or damaged, it raises `DamagedChunkError`."""
        index = range(self.layout.chunk_count)[index]
        arrays = self.layout.arrays.items()
        return Samples(**{_FIELDS.get(k, k): array.read(self.root, index) for k, array in arrays})

    def skies(self) -> Array:
        """The id of each sample's sky, read without the maps."""
        array = self.layout.arrays["sky"]
        return np.concatenate([array.read(self.root, index) for index in range(len(self.sizes))])

    def write(self, index: int, samples: Samples) -> None:
        """Write a chunk of each array. Samples misshapen or not finite raise InputError."""
        count = len(self.layout.samples(index))
        for name, array in self.layout.arrays.items():
            values = getattr(samples, _FIELDS.get(name, name))
            if values is None or values.shape != (count, *array.shape[1:]):
                raise InputError(
                    f"{array.name} must have the shape {(count, *array.shape[1:])} in chunk "
                    f"{index}, not {np.shape(values)}: check what the sky model returns."
                )
            if not np.isfinite(values).all():
                raise InputError(
                    f"{array.name} came out with NaN or infinity: check the units and sizes of "
                    "the experiment's spectra, noise and foregrounds."
                )
            write_atomically(self.root / array.key(index), array.encode(values), durable=False)


def store_bytes(experiment: Experiment, has_response: bool | None = None) -> int:
    """The size of an experiment's samples on disk. By default a linear sky has a response."""
    if has_response is None:
        has_response = experiment.sky.traits.is_linear
    return sum(SplitLayout.of(experiment, split, has_response).stored_bytes for split in SPLITS)
