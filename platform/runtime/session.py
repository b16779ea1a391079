"""One Ray session for the length of a command. Ray is not even imported until it is wanted."""

import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from cmbforge.platform.runtime.cores import local_cores, require_workers


@dataclass
class Session:
    """What the blocks of a command have asked of Ray so far."""

    address: str | None
    py_modules: list[Path] = field(default_factory=list)
    cleanup: ExitStack = field(default_factory=ExitStack)
    workers: int | None = None
    connected: bool = False

    @property
    def is_given_ray(self) -> bool:
        """Whether the caller has named a Ray, or has started one."""
        return bool(self.address) or (_ray_is_running() and not self.connected)

    @property
    def wants_ray(self) -> bool:
        """Whether Ray is running or was asked for, or the user's own code needs its isolation."""
        asked = self.address or self.py_modules or self.workers is not None
        return bool(asked) or _ray_is_running()


_sessions: list[Session] = []  # the outermost block's, if there is one


@contextmanager
def ray_session(
    address: str | None = None,
    *,
    workers: int | None = None,
    py_modules: Iterable[str | Path] = (),
    lazy: bool = False,
) -> Iterator[Session]:
    """Have Ray within this block, and leave none of its processes after the outermost one.

    A Ray that is already initialised is used as it is.

    Args:
        address: The cluster to join: `auto` or HOST:PORT. By default RAY_ADDRESS. With neither,
            or with `local`, a private Ray starts.
        workers: A number of one-core workers that must be possible.
        py_modules: The user's modules and packages, which workers must import.
        lazy: Leave the start to the first block within this one that is not lazy.

    Raises:
        InputError: The cluster does not answer, or can never supply the workers.
    """
    with ExitStack() as stack:
        if not _sessions:
            _sessions.append(Session(address or os.environ.get("RAY_ADDRESS")))
            stack.callback(_sessions.clear)
            stack.enter_context(_exiting_on_sigterm())
            stack.enter_context(_sessions[0].cleanup)
        session = _sessions[0]
        session.address = session.address or address
        session.py_modules += {Path(path).absolute() for path in py_modules} - {*session.py_modules}
        session.workers = session.workers if workers is None else workers
        _provide(session, lazy=lazy)
        yield session


def _provide(session: Session, *, lazy: bool) -> None:
    """Check the number of workers as soon as that can be done, and have Ray unless `lazy`."""
    if not _ray_is_running():
        cluster = None if session.address == "local" else session.address
        if not cluster:
            require_workers(session.workers, local_cores(), "this machine")
        if lazy:
            return
        from cmbforge.platform.runtime.connection import connected

        session.cleanup.enter_context(connected(cluster, session.py_modules))
        session.connected = True
    from cmbforge.platform.runtime.resources import core_count, possible_nodes

    wanted, session.workers = session.workers, None
    require_workers(wanted, core_count(possible_nodes()))


def _ray_is_running() -> bool:
    ray = sys.modules.get("ray")
    return ray is not None and bool(ray.is_initialized())


@contextmanager
def _exiting_on_sigterm() -> Iterator[None]:
    """Unwind as for Ctrl-C, so that every block cleans up, and exit with the usual status."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    statuses = []

    def unwind(number: int, frame: object) -> None:
        statuses.append(128 + number)
        sys.exit(statuses[0])

    before = signal.signal(signal.SIGTERM, unwind)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before or signal.SIG_DFL)
        if statuses:
            sys.exit(statuses[0])  # a wait inside Ray turns any status into 1
