"""Writing a store's chunks: in this process if they are few, and otherwise as Ray tasks."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile, filterfalse

from threadpoolctl import ThreadpoolController, threadpool_limits

from cmbforge.platform.folders import is_local
from cmbforge.platform.runtime.mapping import goes_to_ray, map_work
from cmbforge.platform.runtime.progress import progress
from cmbforge.platform.store.checking import Chunk, damage, in_batches
from cmbforge.platform.store.layout import StoredSplit
from cmbforge.platform.store.reading import Store
from cmbforge.platform.store.source import Draw, Source
from cmbforge.simulations.conventions import SPLITS, Split
from cmbforge.simulations.sphere.memory import reuse_freed_memory

CHUNKS_PER_TASK = 8
MIN_TASKS = 64
LONGEST_TASK_SECONDS = 20.0  # unless one chunk takes longer


def write_chunks(store: Store, source: Source, chunks: list[Chunk], workers: int | None) -> None:
    """Make each of these chunks that is not whole already."""
    writer = _ChunkWriter(store, source)
    core_seconds = _core_seconds(store, source, chunks)
    per_task = min(CHUNKS_PER_TASK, int(LONGEST_TASK_SECONDS * len(chunks) / core_seconds))
    if not is_local(store.path):  # left to Ray, which tries again
        core_seconds = math.inf
    nside = store.experiment.sky.nside if store.record.summaries else 0
    title = "Importing maps" if source.imported else "Simulating maps"
    title = "Summarising maps" if store.record.summaries else title
    with progress(title, writer.count(chunks)) as bar:
        left = chunks
        if not goes_to_ray(core_seconds, nside):  # so that the first call opens the source
            left = list(dropwhile(writer.is_whole, chunks))
            bar.advance(writer.count(chunks) - writer.count(left))
        tasks = in_batches(left, max(1, min(per_task, len(left) // MIN_TASKS)))
        for count in map_work(
            writer.write,
            tasks,
            core_seconds=core_seconds,
            nside=nside,
            workers=workers,
            folder=store.path,
        ):
            bar.advance(count)


def _core_seconds(store: Store, source: Source, chunks: list[Chunk]) -> float:
    tables, layouts = store.record.read_tables(store.path), map(store.record.layout, SPLITS)
    each = {own.split: own.rows * source.core_seconds(tables, own) for own in layouts}
    return sum(each[name] for name, _ in chunks)


@dataclass(frozen=True)
class _ChunkWriter:
    """Each chunk has one writer, and is left alone if it is already whole."""

    store: Store
    source: Source

    def write(self, chunks: list[Chunk]) -> int:
        """Gives their number of samples."""
        for name, index in filterfalse(self.is_whole, chunks):
            split, draw = self._splits[name], self._draw
            with self._pools.limit(limits=1):  # a sum's rounding depends on the number of threads
                split.write(index, draw(name, split.layout.samples(index)))
        return self.count(chunks)

    def is_whole(self, chunk: Chunk) -> bool:
        return damage(self._splits[chunk[0]], chunk[1]) is None

    def count(self, chunks: list[Chunk]) -> int:
        return sum(len(self._splits[name].layout.samples(index)) for name, index in chunks)

    @cached_property
    def _pools(self) -> ThreadpoolController:
        """Of the libraries now loaded, so it is asked for after `_draw`."""
        return ThreadpoolController()

    @cached_property
    def _splits(self) -> dict[Split, StoredSplit]:
        self.store.require_visible()  # this node may have joined after the first check
        return {name: self.store.stored(name) for name in SPLITS}

    @cached_property
    def _draw(self) -> Draw:
        reuse_freed_memory()
        with threadpool_limits(1):
            return self.source.open(dict(self.store.tables))
