"""The sketches of a store's maps, by which their skies are recognised."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial

from cmbforge.analysis.provenance.sketches import Sketcher
from cmbforge.platform.store.checking import Chunk, in_batches
from cmbforge.platform.store.dataset import Dataset
from cmbforge.simulations.conventions import Split
from cmbforge.simulations.samples import Samples

CHUNKS_PER_CALL = 32

ChunkMapper = Callable[
    [Callable[[list[Chunk]], list[Samples]], Iterable[list[Chunk]]], Iterable[list[Samples]]
]


def sketcher_of(store: Dataset) -> Sketcher:
    """For the maps' fields and mask."""
    return Sketcher.of(store.experiment.sky.fields, store.mask)


def sketched(samples: Samples, sketcher: Sketcher) -> Samples:
    """With each map's sketch in its place."""
    return replace(samples, maps=sketcher(samples.maps), response=None)


def sketch_splits(
    store: Dataset, *splits: Split, known: Mapping[Chunk, Samples] = {}, map: ChunkMapper = map
) -> Samples:
    """The `sketched` samples of these splits, in order. Chunks that are `known` are not read."""
    chunks = [(split, n) for split in splits for n in range(len(store.split(split).sizes))]
    batches = list(in_batches([chunk for chunk in chunks if chunk not in known], CHUNKS_PER_CALL))
    found = dict(known)
    if batches:
        for batch, parts in zip(batches, map(partial(_read, store), batches), strict=True):
            found.update(zip(batch, parts, strict=True))
    return Samples.join([found[chunk] for chunk in chunks])


def _read(store: Dataset, chunks: list[Chunk]) -> list[Samples]:
    sketcher = sketcher_of(store)
    return [sketched(store.split(split).read(index), sketcher) for split, index in chunks]
