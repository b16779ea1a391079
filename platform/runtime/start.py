"""Starting a session's private Ray, or joining its cluster."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray.exceptions import AuthenticationError

from cmbforge.platform.runtime.local import away_from_the_users_files, local_ray
from cmbforge.platform.runtime.resources import (
    NodeKind,
    local_cores,
    possible_nodes,
    require_workers,
)
from cmbforge.platform.runtime.session import Session
from cmbforge.simulations.errors import InputError

CONNECT_SECONDS = 10


def provide(session: Session, *, lazy: bool) -> None:
    """Check the number of workers as soon as that can be done, and have Ray unless `lazy`."""
    if not ray.is_initialized():
        if session.address in (None, "", "local"):
            require_workers(session.workers, [NodeKind(local_cores(), 0)], "this machine")
        if not lazy:
            _start(session)
    if ray.is_initialized():
        wanted, session.workers = session.workers, None
        require_workers(wanted, possible_nodes(), "the Ray cluster")


def _start(session: Session) -> None:
    session.cleanup.enter_context(_keeping_hooks())
    # Ray prints the raylet's remarks to stdout, which is for results. They also come as exceptions.
    session.cleanup.enter_context(patch("ray._private.worker.print_to_stdstream", _ignore))
    take_back_sigterm = session.cleanup.enter_context(_exiting_on_sigterm())
    if session.address and session.address != "local":
        modules = [str(path) for path in session.py_modules]
        session.cleanup.callback(ray.shutdown)
        _join(session.address, {"py_modules": modules} if modules else {})
    else:
        session.cleanup.enter_context(local_ray())
    take_back_sigterm()


def _join(address: str, runtime_env: dict[str, Any]) -> None:
    if "://" in address:
        raise InputError(
            f"{address} is for Ray's client or job server: run cmbforge on a node of the cluster "
            "with --address auto, through `ray exec` or `ray job submit`."
        )
    try:
        if address != "auto":  # Ray itself would try for many minutes
            host, _, port = address.rpartition(":")
            socket.create_connection((host.strip("[]"), int(port)), CONNECT_SECONDS).close()
        with away_from_the_users_files():
            ray.init(
                address, runtime_env=runtime_env, logging_level=logging.ERROR, log_to_driver=False
            )
    except AuthenticationError:
        raise InputError(
            f"The Ray cluster at {address} wants its token: set RAY_AUTH_TOKEN to it."
        ) from None
    except OSError, ValueError, OverflowError:
        raise InputError(
            f"No Ray cluster answers at {address}: give its head's HOST:PORT, or leave out "
            "--address and RAY_ADDRESS to run on this machine."
        ) from None


def _ignore(*arguments: Any, **keywords: Any) -> None:
    pass


@contextmanager
def _keeping_hooks() -> Iterator[None]:
    """Ray takes over uncaught exceptions and `breakpoint()`, and does not give them back."""
    excepthook, on_breakpoint = sys.excepthook, os.environ.get("PYTHONBREAKPOINT")
    try:
        yield
    finally:
        sys.excepthook = excepthook
        if on_breakpoint is None:
            os.environ.pop("PYTHONBREAKPOINT", None)


@contextmanager
def _exiting_on_sigterm() -> Iterator[Callable[[], object]]:
    """Unwind as for Ctrl-C, so that every block cleans up, and exit with the usual status.

    Starting Ray replaces the handler, and the function that this yields puts it back.
    """
    if threading.current_thread() is not threading.main_thread():
        yield _ignore
        return
    statuses = []

    def unwind(number: int, frame: object) -> None:
        statuses.append(128 + number)
        sys.exit(statuses[0])

    before = signal.signal(signal.SIGTERM, unwind)
    try:
        yield lambda: signal.signal(signal.SIGTERM, unwind)
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
        if statuses:
            sys.exit(statuses[0])  # a wait inside Ray turns any status into 1
