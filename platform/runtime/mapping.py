"""The one way to map work: in this process's threads or as Ray tasks, chosen before it starts."""

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from threadpoolctl import threadpool_limits
from upath import UPath

from cmbforge.platform.runtime.cores import local_cores
from cmbforge.platform.runtime.session import ray_session
from cmbforge.simulations.threads import map_in_threads

MOST_THREADS = 4  # a chunk takes hundreds of short calls, each under Python's own lock
SHARED_NSIDE = 256  # from here a small machine saves gigabytes if threads share the filter's tables
RAY_START_SECONDS = 6.0
LONGEST_SECONDS = 60.0  # a longer job hardly notices Ray's start, and gains its retries


def map_work[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    core_seconds: float = math.inf,
    nside: int = 0,
    workers: int | None = None,
    folder: UPath | None = None,
) -> Iterator[Result]:
    """`map`, with one core for each call. It is on Ray if the job is long or the session wants it.

    Args:
        function: Threads share it, and each of Ray's workers gets one copy.
        items: They are taken as there is room for them, and results come in their order.
        core_seconds: About how long one core would take over the whole job. If that is not
            known, it goes to Ray, so `function` need not be safe in threads.
        nside: That of the maps, if `function` weights them.
        workers: The most calls at a time. Giving it asks for Ray.
        folder: One that every node must see.
    """
    with ray_session(workers=workers, lazy=True):
        if goes_to_ray(core_seconds, nside):
            from cmbforge.platform.runtime import tasks

            if folder is not None:
                tasks.require_shared(folder)
            yield from tasks.map_on_ray(function, items, workers=workers)
        else:
            yield from map_here(function, items)


def map_here[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], most: int | None = None
) -> Iterator[Result]:
    """`map` in a few of this process's threads, or `most` if fewer, with one core for each call."""
    source, threads = iter(items), min(local_cores(), MOST_THREADS, most or MOST_THREADS)
    with threadpool_limits(1):  # alone, to load and build what all the others share
        yield from map(function, islice(source, 1))
    with threadpool_limits(1):  # anew, as a limit reaches only the libraries now loaded
        yield from map_in_threads(function, source, threads)


def goes_to_ray(core_seconds: float, nside: int = 0) -> bool:
    """Whether `map_work` would give Ray a job of that size, in the present session."""
    cores = local_cores()
    shares_tables = nside >= SHARED_NSIDE and cores <= MOST_THREADS and core_seconds < math.inf
    with ray_session(lazy=True) as session:
        return session.wants_ray or (is_long(core_seconds, cores) and not shares_tables)


def is_long(core_seconds: float, cores: int) -> bool:
    """Whether threads would take over a minute, or longer than Ray with its start."""
    on_ray = RAY_START_SECONDS + core_seconds / cores
    return core_seconds / min(cores, MOST_THREADS) > min(on_ray, LONGEST_SECONDS)
