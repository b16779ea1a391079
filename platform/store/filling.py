"""Writing a store's chunks: in this process if that is quicker, and otherwise as Ray tasks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import dropwhile, filterfalse

from threadpoolctl import threadpool_limits

from cmbforge.platform.folders import is_local
from cmbforge.platform.runtime.progress import progress
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.threads import map_while_quicker
from cmbforge.platform.store.checking import Chunk, damage, in_batches
from cmbforge.platform.store.layout import StoredSplit
from cmbforge.platform.store.reading import Store
from cmbforge.platform.store.source import Draw, Source
from cmbforge.simulations.conventions import SPLITS, Split
from cmbforge.simulations.sphere.memory import reuse_freed_memory

CHUNKS_PER_TASK = 8
MIN_TASKS = 64


def write_chunks(store: Store, source: Source, chunks: list[Chunk], workers: int | None) -> None:
    writer = _ChunkWriter(store, source)
    title = "Importing maps" if source.imported else "Simulating maps"
    with (
        ray_session(workers=workers, lazy=True) as session,
        progress(title, writer.count(chunks)) as bar,
    ):
        left = chunks
        if is_local(store.path) and not session.wants_ray:
            left = list(dropwhile(writer.is_whole, chunks))
            bar.advance(writer.count(chunks) - writer.count(left))
            done = 0
            for count in map_while_quicker(writer.write, left):
                done += 1
                bar.advance(count)
            left = left[done:]
        if left:
            for count in _on_ray(replace(writer), left, workers):  # a copy with nothing built
                bar.advance(count)


def _on_ray(writer: _ChunkWriter, chunks: list[Chunk], workers: int | None) -> Iterator[int]:
    from cmbforge.platform.runtime.tasks import bounded_map, require_shared

    require_shared(writer.store.path)
    tasks = in_batches(chunks, max(1, min(CHUNKS_PER_TASK, len(chunks) // MIN_TASKS)))
    return bounded_map(writer.task, tasks, workers=workers)


@dataclass(frozen=True)
class _ChunkWriter:
    """Each chunk has one writer, and is left alone if it is already whole."""

    store: Store
    source: Source

    def task(self, chunks: list[Chunk]) -> int:
        if wanted := list(filterfalse(self.is_whole, chunks)):
            self._draw  # noqa: B018  (first, as a limit reaches only the libraries already loaded)
            with threadpool_limits(1):  # the rounding of a sum depends on the number of threads
                for chunk in wanted:
                    self._make(*chunk)
        return self.count(chunks)

    def write(self, chunk: Chunk) -> int:
        """Gives its number of samples."""
        if not self.is_whole(chunk):
            self._make(*chunk)
        return self.count([chunk])

    def is_whole(self, chunk: Chunk) -> bool:
        return damage(self._splits[chunk[0]], chunk[1]) is None

    def count(self, chunks: list[Chunk]) -> int:
        return sum(len(self._splits[name].layout.samples(index)) for name, index in chunks)

    def _make(self, name: Split, index: int) -> None:
        split = self._splits[name]
        split.write(index, self._draw(name, split.layout.samples(index)))

    @cached_property
    def _splits(self) -> dict[Split, StoredSplit]:
        self.store.require_visible()  # this node may have joined after the first check
        return {name: self.store.split(name) for name in SPLITS}

    @cached_property
    def _draw(self) -> Draw:
        reuse_freed_memory()
        with threadpool_limits(1):
            return self.source.open(dict(self.store.tables))
