"""Output folders, on disk or in an object store: whole writes, ownership, and one writer."""

import _thread
import errno
import json
import os
import signal
import socket
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
from upath import UPath

from cmbforge.simulations.errors import InputError

Location = str | Path | UPath

LOCK = ".cmbforge.lock"
MARKER = ".cmbforge"
PARTIAL = ".cmbforge-partial"
LEASE_SECONDS = 60.0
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
    return UPath(Path(path.path).expanduser().resolve()) if is_local(path) else path


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def write_atomically(path: Location, data: bytes, *, durable: bool = True) -> None:
    """Write a file, and its folders, so that a reader sees all of `data` or none of it.

    A `durable` file also survives a power cut, which one with its own checksum need not.
    """
    path = path if isinstance(path, UPath) else as_path(path)
    with _explaining_write_errors(path):
        if is_local(path):
            _replace(Path(path.path), data, durable)
        else:
            path.fs.pipe_file(path.path, data)  # an object appears only once it is whole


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
    foreign = [name for name in names if name not in (LOCK, *allow) and not name.endswith(PARTIAL)]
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
    with _file_lock(folder) if is_local(folder) else _lease(folder):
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


def _replace(path: Path, data: bytes, durable: bool) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


@contextmanager
def _explaining_write_errors(path: UPath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise InputError(
                f"There is no room to write {path} ({error.strerror}): free some space and run "
                "the command again, which continues where it stopped."
            ) from None
        unusable = PermissionError | NotADirectoryError | FileExistsError | FileNotFoundError
        if isinstance(error, unusable) or error.errno in (errno.EROFS, errno.ENAMETOOLONG):
            raise InputError(
                f"{path} cannot be written ({error.strerror or error}): give an output folder "
                "that you may write to."
            ) from None
        raise


def _busy(folder: UPath, cure: str = "wait for it to end") -> InputError:
    return InputError(f"Another command is writing to {folder}: {cure}, or use another folder.")


@contextmanager
def _file_lock(folder: UPath) -> Iterator[None]:
    """The kernel's lock, which ends with its process however that ends."""
    path = Path(folder.path)
    created = [parent for parent in (path, *path.parents) if not os.path.lexists(parent)]
    lock = filelock.FileLock(path / LOCK, timeout=0)
    with _explaining_write_errors(folder):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise _busy(folder) from None
    try:
        yield
    finally:
        (path / LOCK).unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):  # they stay unless they are empty
            for parent in created:
                parent.rmdir()


@contextmanager
def _lease(folder: UPath) -> Iterator[None]:
    """Object stores have no locks, so the writer keeps renewing a file with its name."""
    path = folder / LOCK
    owner = {"host": _process_space(), "pid": os.getpid(), "id": uuid.uuid4().hex}
    finished, taken_over = threading.Event(), threading.Event()

    def lease() -> bytes:
        return json.dumps(owner | {"until": time.time() + LEASE_SECONDS}).encode()

    def is_anothers() -> bool:
        with suppress(FileNotFoundError):
            return bool(json.loads(path.fs.cat_file(path.path))["id"] != owner["id"])
        return False

    def renew(interrupt: Callable[[], None]) -> None:
        while not finished.wait(LEASE_SECONDS / 6):
            with suppress(Exception):  # five more tries before it runs out
                if is_anothers():
                    taken_over.set()
                    interrupt()
                    return
                path.fs.pipe_file(path.path, lease())

    wait = f"wait for it to end (a killed one's lock lapses in {LEASE_SECONDS:.0f} s)"
    with _explaining_write_errors(folder):
        with suppress(FileNotFoundError):
            if not _has_lapsed(json.loads(path.fs.cat_file(path.path))):
                raise _busy(folder, wait)
            path.fs.rm_file(path.path)
        try:
            path.fs.pipe_file(path.path, lease(), mode="create")
        except OSError:  # servers differ in how they say that the file is there
            if is_anothers():
                raise _busy(folder, wait) from None
            raise
    with _interruptible() as interrupt:
        renewer = threading.Thread(target=renew, args=[interrupt], daemon=True)
        renewer.start()
        try:
            yield
        except KeyboardInterrupt:
            if taken_over.is_set():
                raise _busy(
                    folder, "it took over while this one was cut off, so leave it"
                ) from None
            raise
        finally:
            finished.set()
            renewer.join()
            with suppress(FileNotFoundError):
                if not is_anothers():
                    path.fs.rm_file(path.path)


@contextmanager
def _interruptible() -> Iterator[Callable[[], None]]:
    """A way to interrupt the main thread as Ctrl-C does, whose own signal batch jobs ignore."""
    if threading.current_thread() is not threading.main_thread():
        yield _thread.interrupt_main
        return
    before = signal.signal(signal.SIGUSR2, signal.default_int_handler)
    try:
        yield lambda: _thread.interrupt_main(signal.SIGUSR2)
    finally:
        signal.signal(signal.SIGUSR2, before)


def _process_space() -> str:
    """Where a pid has its meaning. Containers may share a host's name but not its processes."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


def _has_lapsed(lease: dict[str, Any]) -> bool:
    if lease["host"] == _process_space():
        try:
            os.kill(lease["pid"], 0)  # signal 0 only asks whether the process exists
        except ProcessLookupError:
            return True
        except PermissionError:
            pass
    return bool(lease["until"] < time.time())
