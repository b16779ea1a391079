"""Joining a cluster or starting a private Ray, and leaving this process as it was."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TextIO

import ray
from ray.exceptions import AuthenticationError

from cmbforge.platform.runtime.environment import environment
from cmbforge.platform.runtime.private import away_from_the_users_files, private_ray
from cmbforge.simulations.errors import InputError

CONNECT_SECONDS = 10
NEWER_DEFAULTS = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}  # of which Ray 2.55 would warn


@contextmanager
def connected(cluster: str | None, py_modules: list[Path]) -> Iterator[None]:
    """Have the Ray at the address `cluster`, which is sent `py_modules`, or else a private one."""
    with ExitStack() as stack:
        # Ray takes over uncaught exceptions, `breakpoint()` and SIGTERM, and gives none back.
        stack.callback(setattr, sys, "excepthook", sys.excepthook)
        stack.enter_context(environment({"PYTHONBREAKPOINT": os.getenv("PYTHONBREAKPOINT", "")}))
        stack.enter_context(without_remarks())
        with keeping_handler(signal.SIGTERM), environment(NEWER_DEFAULTS):
            if cluster:
                stack.callback(ray.shutdown)
                _join(cluster, {"py_modules": [*map(str, py_modules)]} if py_modules else {})
            else:
                stack.enter_context(private_ray())
        yield


@contextmanager
def keeping_handler(number: signal.Signals) -> Iterator[None]:
    """Put that signal's handler back after a block in which Ray sets its own."""
    handler = signal.getsignal(number)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(number, handler)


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
    except (AuthenticationError, OSError, ValueError, OverflowError) as error:
        # Ray 2.55 raises a ConnectionError, and names the token only in its cause.
        if isinstance(error, AuthenticationError) or "token" in str(error.__cause__):
            raise InputError(
                f"The Ray cluster at {address} wants its token: set RAY_AUTH_TOKEN to it."
            ) from None
        raise InputError(
            f"No Ray cluster answers at {address}: give its head's HOST:PORT, or leave out "
            "--address and RAY_ADDRESS to run on this machine."
        ) from None


@contextmanager
def without_remarks() -> Iterator[None]:
    """Ray's threads print failures to stdout, which is for results. They come as exceptions too."""
    sys.stdout = screen = _Screen(sys.stdout)
    try:
        yield
    finally:
        if sys.stdout is screen:
            sys.stdout = screen.stream


class _Screen:
    def __init__(self, stream: TextIO) -> None:
        self.stream = stream

    def write(self, text: str) -> int:
        is_remark = threading.current_thread().name.startswith("ray_")
        return len(text) if is_remark else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)
