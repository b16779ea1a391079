"""One writer for a folder on any storage: it keeps renewing a file that holds its name."""

import _thread
import json
import os
import signal
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from upath import UPath

from cmbforge.platform.folders.whole_files import write_new, write_whole
from cmbforge.simulations.errors import InputError

LEASE_SECONDS = 60.0


def busy(folder: UPath, cure: str = "wait for it to end") -> InputError:
    """The error for a folder that another command holds."""
    return InputError(f"Another command is writing to {folder}: {cure}, or use another folder.")


@contextmanager
def lease(path: UPath, *, kernel_locked: bool = False) -> Iterator[None]:
    """Hold the file `path` for the length of a block, or raise InputError if another does.

    Of two commands that are both `kernel_locked`, the later knows that the earlier has ended.
    """
    owner = {
        "host": _process_space(),
        "pid": os.getpid(),
        "id": uuid.uuid4().hex,
        "kernel_locked": kernel_locked,
    }
    finished, taken_over = threading.Event(), threading.Event()

    def terms() -> bytes:
        return json.dumps(owner | {"until": time.time() + LEASE_SECONDS}).encode()

    def is_anothers() -> bool:
        with suppress(FileNotFoundError):
            return bool(_read(path).get("id") != owner["id"])
        return False

    def renew(interrupt: Callable[[], None]) -> None:
        while not finished.wait(LEASE_SECONDS / 6):
            with suppress(Exception):  # five more tries before it runs out
                if is_anothers():
                    taken_over.set()
                    interrupt()
                    return
                write_whole(path, terms(), durable=False)

    with suppress(FileNotFoundError):
        if _has_lapsed(_read(path), kernel_locked):
            path.fs.rm_file(path.path)
    if not write_new(path, terms()):
        cure = f"wait for it to end (a killed one's lock lapses in {LEASE_SECONDS:.0f} s)"
        raise busy(path.parent, cure)
    with _interruptible() as interrupt:
        renewer = threading.Thread(target=renew, args=[interrupt], daemon=True)
        renewer.start()
        try:
            yield
        except KeyboardInterrupt:
            if taken_over.is_set():
                cure = "it took over while this one was cut off, so leave it"
                raise busy(path.parent, cure) from None
            raise
        finally:
            finished.set()
            renewer.join()
            with suppress(FileNotFoundError):
                if not is_anothers():
                    path.fs.rm_file(path.path)


def _read(path: UPath) -> dict[str, Any]:
    """A lease that is damaged, or only just begun, runs from when its file was written."""
    try:
        terms = json.loads(path.fs.cat_file(path.path))
        return {**terms, "until": float(terms["until"])}
    except ValueError, TypeError, KeyError:
        return {"until": path.stat().st_mtime + LEASE_SECONDS}


def _has_lapsed(terms: dict[str, Any], kernel_locked: bool) -> bool:
    if kernel_locked and terms.get("kernel_locked"):
        return True
    if terms.get("host") == _process_space() and _has_ended(terms["pid"]):
        return True
    return bool(terms["until"] < time.time())


def _has_ended(pid: int) -> bool:
    """A killed process stays as a zombie where nothing reaps it, as in many containers."""
    import psutil

    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    return not psutil.pid_exists(pid)


def _process_space() -> str:
    """Where a pid has its meaning. Containers may share a host's name but not its processes."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{socket.gethostname()} {boot} {Path('/proc/self/ns/pid').readlink()}"
    return socket.gethostname()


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
