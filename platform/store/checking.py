"""Finding the chunks of a store that are missing or damaged."""

from collections.abc import Iterator
from functools import partial

from cmbforge.platform.runtime.mapping import map_work
from cmbforge.platform.runtime.progress import note, progress
from cmbforge.platform.store.chunks import DamagedChunkError
from cmbforge.platform.store.layout import StoredSplit
from cmbforge.platform.store.reading import Store
from cmbforge.simulations.conventions import SPLITS, Split
from cmbforge.simulations.threads import map_in_threads

CHUNKS_PER_CHECK = 256
CHECKING_THREADS = 8
CHECKED_IN_PLACE_BYTES = 20 * 10**9

Chunk = tuple[Split, int]


def damage(split: StoredSplit, index: int) -> DamagedChunkError | None:
    """What is wrong with that chunk, if anything."""
    try:
        split.read(index)
    except DamagedChunkError as error:
        return error.with_traceback(None)  # whose frames hold the chunk
    return None


def note_repair(error: DamagedChunkError) -> None:
    """Tell the user of the damage, and that it is being mended."""
    note(f"{str(error).rpartition(': ')[0]}: making it again.")


def damaged_chunks(store: Store, chunks: list[Chunk], workers: int | None) -> list[Chunk]:
    """A large store is checked by tasks, as a cluster's head would take hours to read it."""
    batches = list(in_batches(chunks, CHUNKS_PER_CHECK))
    check = partial(_damage_among, store)
    is_large = store.record.stored_bytes > CHECKED_IN_PLACE_BYTES
    findings = map_work(check, batches, workers=workers) if is_large else map(check, batches)
    damaged: list[Chunk] = []
    with progress("Checking chunks", len(chunks)) as bar:
        for batch, errors in zip(batches, findings, strict=True):
            for error in errors.values():
                note_repair(error)
            damaged += errors
            bar.advance(len(batch))
    return damaged


def _damage_among(store: Store, chunks: list[Chunk]) -> dict[Chunk, DamagedChunkError]:
    store.require_visible()
    splits = {split: store.stored(split) for split in SPLITS}
    errors = map_in_threads(lambda at: damage(splits[at[0]], at[1]), chunks, CHECKING_THREADS)
    return {chunk: error for chunk, error in zip(chunks, errors, strict=True) if error}


def in_batches(chunks: list[Chunk], size: int) -> Iterator[list[Chunk]]:
    """Consecutive runs of `size` chunks at most."""
    return (chunks[start : start + size] for start in range(0, len(chunks), size))
