"""Output folders, on disk or in an object store: whole writes, ownership, and one writer."""

import errno
import fcntl
import json
import os
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from upath import UPath

from cmbforge.platform.folders.leases import busy, lease
from cmbforge.platform.folders.whole_files import PARTIAL, explaining_write_errors, write_whole
from cmbforge.simulations.errors import InputError

Location = str | Path | UPath

LOCK = ".cmbforge.lock"
LEASE = ".cmbforge.lease"
MARKER = ".cmbforge"
BUCKET_PROTOCOLS = ("s3", "gs", "gcs")

_held: set[tuple[int, str]] = set()


def as_path(location: Location) -> UPath:
    """A path that means the same in every process: a URL, or an absolute local path."""
    try:
        path = UPath(location)
        if path.protocol in BUCKET_PROTOCOLS:
            # A listing that is remembered hides what other processes have written since.
            path = UPath(path, use_listings_cache=False)
        path.fs  # noqa: B018  (loads the protocol's package)
    except (ImportError, ValueError) as error:
        raise InputError(
            f"{location} cannot be reached ({error}): use a local path, or install cmbforge "
            "with its `cloud` extra for s3:// and gs://."
        ) from None
    if path.protocol in BUCKET_PROTOCOLS and isinstance(location, str):
        _require_bucket(path)
    return UPath(resolved(path.path)) if is_local(path) else path


def is_local(path: UPath) -> bool:
    """Whether a path is on a file system, and not in an object store."""
    return path.protocol in ("", "file", "local")


def write_atomically(path: Location, data: bytes, *, durable: bool = True) -> None:
    """Write a file, and its folders, so that a reader sees all of `data` or none of it.

    A `durable` file also survives a power cut, which one with its own checksum need not.
    """
    write_whole(path if isinstance(path, UPath) else as_path(path), data, durable=durable)


def peek(path: UPath) -> Any:
    """The JSON in a file that another process keeps replacing, or None if it cannot be had now.

    An object store fails a read that a write overtakes.
    """
    with suppress(OSError, ValueError):
        return json.loads(path.fs.cat_file(path.path))
    return None


def remove_partial_files(folder: Location) -> None:
    """Remove what killed writers left. The folder must be locked."""
    folder = as_path(folder)
    if is_local(folder):
        for path in Path(folder.path).rglob(f".*{PARTIAL}"):
            path.unlink(missing_ok=True)


def require_vacant(folder: Location, *, allow: Collection[str] = ()) -> None:
    """Refuse a folder unless it is absent or holds nothing but the names in `allow`."""
    folder = as_path(folder)
    if folder.is_file():
        raise InputError(f"{folder} is a file: give a new or empty folder for the output.")
    names = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
    known = (LOCK, LEASE, *allow)
    foreign = [name for name in names if name not in known and not name.endswith(PARTIAL)]
    if foreign:
        raise InputError(
            f"{folder} already holds other files, such as {foreign[0]}: give a new or empty "
            "folder for the output."
        )


def claim(folder: Location, *, allow: Collection[str] = ()) -> None:
    """Mark a vacant folder as cmbforge's own, accept one so marked, and refuse any other."""
    marker = as_path(folder) / MARKER
    if not marker.exists():
        require_vacant(folder, allow=allow)
        write_atomically(marker, b"cmbforge writes and replaces its results in this folder.\n")


@contextmanager
def locked(folder: Location) -> Iterator[None]:
    """Be the only command that writes to `folder`, or be refused at once. Re-entrant."""
    folder = as_path(folder)
    holder = (threading.get_ident(), str(folder))
    if holder in _held:
        yield
        return
    with _lock_on_disk(folder) if is_local(folder) else lease(folder / LOCK):
        _held.add(holder)
        try:
            yield
        finally:
            _held.remove(holder)


def _require_bucket(path: UPath) -> None:
    try:
        path.fs.info(path.path)
    except FileNotFoundError:
        if not path.fs.exists(path.drive):
            raise InputError(
                f"There is no bucket {path.drive}: correct its name, or create it first."
            ) from None
    except Exception as error:  # noqa: BLE001  (each cloud's library has errors of its own)
        raise InputError(
            f"The bucket of {path} cannot be read ({error}): check your credentials, their "
            "rights and the network."
        ) from None


def resolved(location: str) -> Path:
    """An absolute path with ~ and links followed. A loop or too long a name raises InputError."""
    path = Path(os.path.realpath(os.path.expanduser(location)))  # noqa: PTH111  (keeps ~nobody)
    try:
        path.stat()
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            raise InputError(
                f"{location} is no usable path ({error.strerror}): give another."
            ) from None
    return path


@contextmanager
def _lock_on_disk(folder: UPath) -> Iterator[None]:
    """The kernel's lock, which ends with its process however that ends, and the lease.

    Some file systems have no locks, and some have them on a cluster's login nodes alone.
    """
    path = Path(folder.path)
    created = [parent for parent in (path, *path.parents) if not os.path.lexists(parent)]
    with explaining_write_errors(folder):
        path.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path / LOCK, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    kernel_locked = False
    try:
        kernel_locked = _kernel_lock(descriptor, folder)
        with lease(folder / LEASE, kernel_locked=kernel_locked):
            try:
                yield
            finally:
                if not kernel_locked:
                    (path / LOCK).unlink(missing_ok=True)
    finally:
        if kernel_locked:
            (path / LOCK).unlink(missing_ok=True)
        os.close(descriptor)
        with suppress(OSError):  # they stay unless they are empty
            for parent in created:
                parent.rmdir()


def _kernel_lock(descriptor: int, folder: UPath) -> bool:
    """Lock the folder's open lock file, and say whether its file system can do that."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise busy(folder) from None
    except OSError:  # ENOLCK, ENOSYS, EOPNOTSUPP, Cray's 524
        return False
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(descriptor), Path(folder.path, LOCK).stat()):
            return True
    raise busy(folder)  # its holder removed the file just now, and a third may hold the next
