"""Finding the chunks of a store that are missing or damaged."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from cmbforge.platform.runtime.progress import note, progress
from cmbforge.platform.store.chunks import DamagedChunkError
from cmbforge.platform.store.layout import StoredSplit, store_bytes
from cmbforge.platform.store.reading import Store
from cmbforge.simulations.conventions import SPLITS, Split

CHUNKS_PER_CHECK = 256
CHECKING_THREADS = 8
CHECKED_IN_PLACE_BYTES = 20 * 10**9

Chunk = tuple[Split, int]


def damage(split: StoredSplit, index: int) -> DamagedChunkError | None:
    try:
        split.read(index)
    except DamagedChunkError as error:
        return error.with_traceback(None)  # whose frames hold the chunk
    return None


def note_repair(error: DamagedChunkError) -> None:
    note(f"{str(error).rpartition(': ')[0]}: making it again.")


def damaged_chunks(store: Store, chunks: list[Chunk], workers: int | None) -> list[Chunk]:
    """A large store is checked by tasks, as a cluster's head would take hours to read it."""
    batches = list(in_batches(chunks, CHUNKS_PER_CHECK))
    check = partial(_damage_among, store)
    if store_bytes(store.experiment, store.record.has_response) > CHECKED_IN_PLACE_BYTES:
        from cmbforge.platform.runtime.tasks import bounded_map

        findings = bounded_map(check, batches, workers=workers)
    else:
        findings = map(check, batches)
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
    splits = {split: store.split(split) for split in SPLITS}
    with ThreadPoolExecutor(CHECKING_THREADS) as threads:
        errors = threads.map(lambda chunk: damage(splits[chunk[0]], chunk[1]), chunks)
        return {chunk: error for chunk, error in zip(chunks, errors, strict=True) if error}


def in_batches(chunks: list[Chunk], size: int) -> Iterator[list[Chunk]]:
    return (chunks[start : start + size] for start in range(0, len(chunks), size))
