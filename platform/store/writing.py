"""Making a store, finishing one and repairing one, whatever its samples come from."""

import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from rich.filesize import decimal
from threadpoolctl import threadpool_limits
from upath import UPath

from cmbforge.platform.folders import (
    Location,
    as_path,
    is_local,
    locked,
    remove_partial_files,
    require_vacant,
    write_atomically,
)
from cmbforge.platform.store.changes import changes_since, require_same_skies
from cmbforge.platform.store.checking import damaged_chunks, note_repair
from cmbforge.platform.store.chunks import DamagedChunkError
from cmbforge.platform.store.filling import write_chunks
from cmbforge.platform.store.layout import compression_for, store_bytes
from cmbforge.platform.store.reading import Store, open_store
from cmbforge.platform.store.record import DATA_SECTIONS, ROOT_FILE, Record, describe_tables
from cmbforge.platform.store.source import Source
from cmbforge.simulations.conventions import SPLITS, Array
from cmbforge.simulations.errors import InputError


def write_store(
    source: Source,
    out: Location,
    *,
    workers: int | None,
    check: Callable[[Store], None] | None = None,
) -> Store:
    """Make whatever is missing or damaged at `out`.

    `check` sees the samples before the store is marked complete. If it refuses them they are
    removed, so that the folder takes a corrected command.
    """
    root = as_path(out)
    _read_own_record(root)  # before the lock, which must not touch somebody else's folder
    with locked(root):
        record = _record_to_continue(root, source)
        if record is None and source.experiment.data.keep == "maps":  # before CAMB is run
            kept, has_response = (
                compression_for(source.mask({})),
                False if source.imported else None,
            )
            _require_room(root, store_bytes(source.experiment, has_response, compressed_to=kept))
        record = _write_static_files(root, source, record)
        require_same_skies(Store(root, record), source)
        remove_partial_files(root)
        chunks = [
            (split, index) for split in SPLITS for index in range(record.layout(split).chunk_count)
        ]
        if record.complete:
            chunks = damaged_chunks(Store(root, record), chunks, workers)
        if chunks:
            _require_room(root, record.stored_bytes)
            _write_record(root, replace(record, complete=False))
            write_chunks(Store(root, record), source, chunks, workers)
            remove_partial_files(root)  # of workers that died on the way
            try:
                if check:
                    check(Store(root, record))
            except InputError:
                _remove_arrays(root, _sample_arrays(record))
                raise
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
    changes = changes_since(record, source.experiment, DATA_SECTIONS)
    if record.imported != source.imported:
        changes = ["that its maps were " + ("imported" if record.imported else "simulated")]
    if not changes and record.imported and record.inputs != source.inputs:
        changes = ["the contents of the input files"]
    if not changes:
        return record
    if any(_has_chunks(root / split / name) for split in SPLITS for name in ("maps", "summaries")):
        raise InputError(
            f"{root} holds another experiment, which differs in {', '.join(changes)}: use a new "
            "folder, or delete this one."
        )
    _remove_unfilled(root, record)
    return None


def _has_chunks(array: UPath) -> bool:
    return any(path.is_file() for path in array.glob("c/**/0"))


def _remove_unfilled(root: UPath, record: Record) -> None:
    """A store without one map, left by a command that failed, gives way to the corrected one."""
    tables = [record.table(name).name for name in record.tables]
    _remove_arrays(root, tables + _sample_arrays(record))


def _sample_arrays(record: Record) -> list[str]:
    return [array.name for split in SPLITS for array in record.layout(split).arrays.values()]


def _remove_arrays(root: UPath, names: list[str]) -> None:
    for name in names:
        if (root / name).exists():
            root.fs.rm((root / name).path, recursive=True)


def _require_room(root: UPath, size: int) -> None:
    if not is_local(root):
        return
    written = sum(
        path.stat().st_size
        for split in SPLITS
        for path in Path(root.path, split).glob("*/c/**/0")
        if path.is_file()
    )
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
            contents = source.prepare(tables)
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
            compressed_to=compression_for(source.mask(dict(tables))),
            files=source.files,
            **contents._asdict(),
        )
        _require_room(root, record.stored_bytes)
    for name, content in static_files(record, source.mask(dict(tables)), tables).items():
        if not (root / name).exists() or (root / name).read_bytes() != content:
            write_atomically(root / name, content, durable=name == ROOT_FILE)
    return record


def _surviving_tables(root: UPath, record: Record) -> dict[str, Array]:
    """All of the tables or none, as some are computed together."""
    try:
        return record.read_tables(root)
    except DamagedChunkError as error:
        note_repair(error)
        return {}


def _write_record(root: UPath, record: Record) -> None:
    from cmbforge.platform.store.metadata import with_record

    path = root / ROOT_FILE
    write_atomically(path, with_record(path.fs.cat_file(path.path), record))
