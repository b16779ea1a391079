"""Making a store, finishing one and repairing one, whatever its samples come from."""

import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Protocol

from rich.filesize import decimal
from threadpoolctl import threadpool_limits
from upath import UPath

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import (
    Location,
    as_path,
    is_local,
    locked,
    remove_partial_files,
    require_vacant,
    write_atomically,
)
from cmbforge.platform.progress import note, progress
from cmbforge.platform.runtime import bounded_map, require_shared
from cmbforge.platform.store.chunks import DamagedChunkError
from cmbforge.platform.store.layout import StoredSplit, store_bytes
from cmbforge.platform.store.reading import Store, open_store
from cmbforge.platform.store.record import DATA_SECTIONS, ROOT_FILE, Record, describe_tables
from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.samples import Samples

CHUNKS_PER_TASK = 8
MIN_TASKS = 64
CHUNKS_PER_CHECK = 256
CHECKING_THREADS = 8
CHECKED_IN_PLACE_BYTES = 20 * 10**9

Chunk = tuple[Split, int]
Draw = Callable[[Split, range], Samples]


class Source(Protocol):
    """Where a store's samples come from. It is pickled to each worker once."""

    @property
    def experiment(self) -> Experiment: ...

    @property
    def inputs(self) -> str:
        """A hash of the user's files."""

    @property
    def imported(self) -> bool: ...

    def prepare(self, tables: dict[str, Array]) -> bool:
        """Add all that is dear to `tables`, and say whether the samples have a response."""

    def mask(self, tables: dict[str, Array]) -> Array: ...

    def open(self, tables: dict[str, Array]) -> Draw:
        """On a worker: the function that gives a split's samples by number."""


def write_store(source: Source, out: Location, *, workers: int | None) -> Store:
    """Make whatever is missing or damaged at `out`. A small whole store needs no Ray."""
    root = as_path(out)
    _read_own_record(root)  # before the lock, which must not touch somebody else's folder
    with locked(root):
        record = _record_to_continue(root, source)
        if record is None:
            _require_room(root, store_bytes(source.experiment, False if source.imported else None))
        record = _write_static_files(root, source, record)
        remove_partial_files(root)
        chunks = [
            (split, index) for split in SPLITS for index in range(record.layout(split).chunk_count)
        ]
        if record.complete:
            chunks = _damaged_chunks(Store(root, record), chunks, workers)
        if chunks:
            _require_room(root, store_bytes(record.experiment, record.has_response))
            _write_record(root, replace(record, complete=False))
            _write_chunks(root, source, record, chunks, workers)
            remove_partial_files(root)  # of workers that died on the way
            _write_record(root, replace(record, complete=True))
    return open_store(root)


def _read_own_record(root: UPath) -> Record | None:
    record = Record.read(root)
    if record is None:
        require_vacant(root)
    return record


def _record_to_continue(root: UPath, source: Source) -> Record | None:
    record = _read_own_record(root)
    if record is None:
        return None
    changes = source.experiment.differences(record.experiment, DATA_SECTIONS)
    if record.imported != source.imported:
        changes = ["its maps were " + ("imported" if record.imported else "simulated")]
    if not changes and record.inputs != source.inputs:
        changes = ["the contents of the input files have changed"]
    if not changes:
        return record
    if any(_has_chunks(root / split / "maps") for split in SPLITS):
        raise InputError(
            f"{root} holds another experiment: {'; '.join(changes)}. Use a new folder, or "
            "delete this one."
        )
    _remove_unfilled(root, record)
    return None


def _has_chunks(array: UPath) -> bool:
    return any(path.name == "0" and path.is_file() for path in array.glob("c/*/0/*"))


def _remove_unfilled(root: UPath, record: Record) -> None:
    """A store without one map, left by a command that failed, gives way to the corrected one."""
    arrays = [record.table(name).name for name in record.tables]
    arrays += [array.name for split in SPLITS for array in record.layout(split).arrays.values()]
    for name in arrays:
        if (root / name).exists():
            root.fs.rm((root / name).path, recursive=True)


def _require_room(root: UPath, size: int) -> None:
    if not is_local(root):
        return
    written = sum(path.stat().st_size for path in Path(root.path).glob("*/*/c/*/0/0"))
    free = shutil.disk_usage(root.path).free
    if size - written > free:
        raise InputError(
            f"The store needs {decimal(size - written)} and the disk of {root} has "
            f"{decimal(free)} free: use a larger disk, or lower data.train or sky.nside."
        )


def _write_static_files(root: UPath, source: Source, record: Record | None) -> Record:
    from cmbforge.platform.store.metadata import static_files  # workers need not load Zarr

    tables = _surviving_tables(root, record) if record else {}
    if record is None or tables.keys() != record.tables.keys():
        with threadpool_limits(1):
            has_response = source.prepare(tables)
        if record and describe_tables(tables) != record.tables:
            raise InputError(
                f"The damaged tables of {root} come out differently on this machine: repair it "
                "where it was made, or use a new folder."
            )
        record = record or Record.new(
            source.experiment,
            source.inputs,
            tables,
            imported=source.imported,
            has_response=has_response,
        )
    for name, content in static_files(record, source.mask(dict(tables)), tables).items():
        if not (root / name).exists() or (root / name).read_bytes() != content:
            write_atomically(root / name, content, durable=name == ROOT_FILE)
    return record


def _surviving_tables(root: UPath, record: Record) -> dict[str, Array]:
    """All of the tables or none, as some are computed together."""
    try:
        return record.read_tables(root)
    except DamagedChunkError as error:
        _note_repair(error)
        return {}


def _write_record(root: UPath, record: Record) -> None:
    from cmbforge.platform.store.metadata import with_record

    path = root / ROOT_FILE
    write_atomically(path, with_record(path.fs.cat_file(path.path), record))


def _damage(split: StoredSplit, index: int) -> DamagedChunkError | None:
    try:
        split.read(index)
    except DamagedChunkError as error:
        return error.with_traceback(None)  # whose frames hold the chunk
    return None


def _note_repair(error: DamagedChunkError) -> None:
    note(f"{str(error).rpartition(': ')[0]}: making it again.")


def _damaged_chunks(store: Store, chunks: list[Chunk], workers: int | None) -> list[Chunk]:
    """A large store is checked by tasks, as a cluster's head would take hours to read it."""
    batches = list(_batches(chunks, CHUNKS_PER_CHECK))
    check = partial(_damage_among, store)
    if store_bytes(store.experiment, store.record.has_response) > CHECKED_IN_PLACE_BYTES:
        findings = bounded_map(check, batches, workers=workers)
    else:
        findings = map(check, batches)
    damaged: list[Chunk] = []
    with progress("Checking chunks", len(chunks)) as bar:
        for batch, errors in zip(batches, findings, strict=True):
            for error in errors.values():
                _note_repair(error)
            damaged += errors
            bar.advance(len(batch))
    return damaged


def _damage_among(store: Store, chunks: list[Chunk]) -> dict[Chunk, DamagedChunkError]:
    store.require_visible()
    splits = {split: store.split(split) for split in SPLITS}
    with ThreadPoolExecutor(CHECKING_THREADS) as threads:
        errors = threads.map(lambda chunk: _damage(splits[chunk[0]], chunk[1]), chunks)
        return {chunk: error for chunk, error in zip(chunks, errors, strict=True) if error}


def _batches(chunks: list[Chunk], size: int) -> Iterator[list[Chunk]]:
    return (chunks[start : start + size] for start in range(0, len(chunks), size))


def _write_chunks(
    root: UPath, source: Source, record: Record, chunks: list[Chunk], workers: int | None
) -> None:
    require_shared(root)
    layouts = {split: record.layout(split) for split in SPLITS}
    total = sum(len(layouts[split].samples(index)) for split, index in chunks)
    tasks = _batches(chunks, max(1, min(CHUNKS_PER_TASK, len(chunks) // MIN_TASKS)))
    with progress("Importing maps" if source.imported else "Simulating maps", total) as bar:
        for count in bounded_map(_ChunkWriter(Store(root, record), source), tasks, workers=workers):
            bar.advance(count)


@dataclass(frozen=True)
class _ChunkWriter:
    """A worker's task. Each chunk has one writer, and is left alone if it is already whole."""

    store: Store
    source: Source

    def __call__(self, chunks: list[Chunk]) -> int:
        splits = self._splits
        if wanted := [(name, index) for name, index in chunks if _damage(splits[name], index)]:
            draw = self._draw  # first, as a limit reaches only the libraries already loaded
            with threadpool_limits(1):  # the rounding of a sum depends on the number of threads
                for name, index in wanted:
                    splits[name].write(index, draw(name, splits[name].layout.samples(index)))
        return sum(len(splits[name].layout.samples(index)) for name, index in chunks)

    @cached_property
    def _splits(self) -> dict[Split, StoredSplit]:
        self.store.require_visible()  # this node may have joined after the first check
        return {name: self.store.split(name) for name in SPLITS}

    @cached_property
    def _draw(self) -> Draw:
        with threadpool_limits(1):
            return self.source.open(dict(self.store.tables))
