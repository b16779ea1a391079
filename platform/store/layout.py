"""Which arrays a split has, and how they are cut into chunks."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from upath import UPath

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import is_local, write_atomically
from cmbforge.platform.store.chunks import ChunkedArray
from cmbforge.simulations.conventions import SPLITS, Array, Split, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.threads import map_in_threads

# Random streams follow the chunks, so a change to either number changes every store.
CHUNK_BYTES = 3 * 2**20
MAX_CHUNK_ROWS = 1024
MAP_CHUNKS_PER_SUMMARY_CHUNK = 16
SMALL_MASK = 0.6  # of the sky: the maps under it are compressed
DISK_READERS, BUCKET_READERS = 2, 10  # S3's client keeps ten connections
BYTES_BEING_READ = 2**28

DIMENSIONS = {
    "maps": ("sample", "field", "cell"),
    "params": ("sample", "parameter"),
    "sky": ("sample",),
    "response": ("sample", "parameter", "field", "cell"),
    "nuisances": ("sample", "nuisance"),
    "summaries": ("sample", "number"),
    "summary_response": ("sample", "parameter", "number"),
    "products": ("sample", "pair", "number"),
}
"""The arrays that a split may have, each named as in `Samples` but for those of `_FIELDS`."""
_FIELDS = {"params": "parameters", "summaries": "maps", "summary_response": "response"}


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
    compressed_to: float | None = None
    """The share of the cells that are kept, if the maps are compressed."""
    summary_length: int = 0
    """If not 0, it holds summaries of so many numbers in place of maps."""
    components: int = 0
    """In which its skies were drawn, if it holds their products."""
    variants: int = 0
    """If not 0, the products are so many summaries of each sky, with other skies' parts."""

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

    def summarised(self, summaries: Mapping[str, Any]) -> Self:
        """The same split as a store has it whose `Record.summaries` these are."""
        is_training = self.split == "train"
        joined = min(MAP_CHUNKS_PER_SUMMARY_CHUNK, MAX_CHUNK_ROWS // self.rows)
        return replace(
            self,
            rows=min(joined * self.rows, self.size),
            has_response=is_training and summaries["has_line"],
            compressed_to=None,
            summary_length=summaries["length"],
            components=is_training * summaries["components"],
            variants=is_training * summaries.get("variants", 0),
        )

    @property
    def passes(self) -> int:
        """How many maps make one of its samples."""
        return self.components or 1 + self.responses

    @property
    def responses(self) -> int:
        """How many derivatives each sample has."""
        return self.has_response * self.parameter_count

    def dimensions(self, name: str) -> tuple[str, ...]:
        """Of one of its arrays. The response to a lone parameter has no axis for it."""
        every = DIMENSIONS[name]
        return every if len(every) == len(self.arrays[name].shape) else (every[0], *every[2:])

    @cached_property
    def sizes(self) -> list[int]:
        """The number of samples in each chunk."""
        return [len(self.samples(index)) for index in range(self.chunk_count)]

    @property
    def chunk_count(self) -> int:
        """Of each of its arrays."""
        return -(-self.size // self.rows)

    @property
    def stored_bytes(self) -> int:
        """Of all its chunk files."""
        each = (
            array.chunk_bytes * ((self.compressed_to or 1) if array.compressed else 1)
            for array in self.arrays.values()
        )
        return int(self.chunk_count * sum(each))

    @cached_property
    def arrays(self) -> dict[str, ChunkedArray]:
        """By the names in `DIMENSIONS`."""
        length = self.summary_length
        pairs = self.variants or self.components * (self.components + 1) // 2
        main, response = ("summaries", "summary_response") if length else ("maps", "response")
        kinds: dict[str, tuple[tuple[int, ...], str]] = {
            main: ((length,) if length else self.map_shape, "<f4"),
            "params": ((self.parameter_count,), "<f8"),
            "sky": ((), "<i8"),
        }
        if self.has_response:
            each = (self.responses,) if self.responses > 1 else ()
            kinds[response] = ((*each, *kinds[main][0]), "<f4")
        if self.nuisance_count:
            kinds["nuisances"] = ((self.nuisance_count,), "<f8")
        if pairs:
            kinds["products"] = ((pairs, length), "<f4")
        return {
            name: ChunkedArray(
                f"{self.split}/{name}",
                (self.size, *shape),
                dtype,
                self.rows,
                compressed=self.compressed_to is not None and "cell" in DIMENSIONS[name],
            )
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

    @property
    def sizes(self) -> list[int]:
        """The number of samples in each chunk."""
        return self.layout.sizes

    @property
    def readers(self) -> int:
        """How many threads should read at once. Most of a read from a bucket is waiting."""
        chunk_bytes = sum(array.chunk_bytes for array in self.layout.arrays.values())
        wanted = DISK_READERS if is_local(self.root) else BUCKET_READERS
        return max(1, min(wanted, BYTES_BEING_READ // chunk_bytes))

    def read(self, index: int) -> Samples:
        """One chunk's samples. If it is missing or damaged, it raises `DamagedChunkError`."""
        index = range(self.layout.chunk_count)[index]
        arrays = self.layout.arrays.items()
        return Samples(**{_FIELDS.get(k, k): array.read(self.root, index) for k, array in arrays})

    def skies(self) -> Array:
        """The id of each sample's sky, read without the maps."""
        read = partial(self.layout.arrays["sky"].read, self.root)
        return np.concatenate(list(map_in_threads(read, range(len(self.sizes)), self.readers)))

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


def compression_for(mask: Array) -> float | None:
    """`SplitLayout.compressed_to` for maps with this mask, `(cell,)`."""
    return float(mask.mean()) if mask.mean() <= SMALL_MASK else None


def store_bytes(
    experiment: Experiment,
    has_response: bool | None = None,
    *,
    compressed_to: float | None = None,
    summaries: Mapping[str, Any] | None = None,
) -> int:
    """The size of an experiment's samples on disk. By default a linear sky has a response.

    The other arguments are as in a `Record`.
    """
    if has_response is None:
        has_response = experiment.sky.traits.is_linear
    layouts = [SplitLayout.of(experiment, split, has_response) for split in SPLITS]
    if summaries:
        return sum(layout.summarised(summaries).stored_bytes for layout in layouts)
    return sum(replace(layout, compressed_to=compressed_to).stored_bytes for layout in layouts)
