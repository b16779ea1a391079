"""One Ray session for the length of a command. Ray is not even imported until it is wanted."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Session:
    address: str | None
    workers: int | None = None
    py_modules: list[Path] = field(default_factory=list)
    cleanup: ExitStack = field(default_factory=ExitStack)

    @property
    def wants_ray(self) -> bool:
        """Whether Ray is running or was asked for, or the user's own code needs its isolation."""
        ray = sys.modules.get("ray")
        running = ray is not None and ray.is_initialized()
        return bool(running or self.address or self.py_modules) or self.workers is not None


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

    A Ray that is already initialised is used as it is. Otherwise this joins `address` or
    RAY_ADDRESS, or starts a private Ray. `py_modules` are the user's modules and packages, which
    workers must import. A `lazy` block leaves the start to the first block in it that is not.
    """
    with ExitStack() as stack:
        if not _sessions:
            _sessions.append(Session(address or os.environ.get("RAY_ADDRESS")))
            stack.callback(_sessions.clear)
            stack.enter_context(_sessions[0].cleanup)
        session = _sessions[0]
        session.address = session.address or address
        session.py_modules += {Path(path).absolute() for path in py_modules} - {*session.py_modules}
        session.workers = session.workers if workers is None else workers
        if not lazy or session.wants_ray:
            from cmbforge.platform.runtime.start import provide

            provide(session, lazy=lazy)
        yield session
