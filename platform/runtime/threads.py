"""Short jobs in this process, where they are over before Ray would have paid for its start."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field

from threadpoolctl import threadpool_limits

from cmbforge.platform.runtime.cores import allowed_cores

MOST_THREADS = 4  # a chunk takes hundreds of short calls, each under Python's own lock
TRIAL_SECONDS = 2.0
RAY_START_SECONDS = 4.0
LONGEST_SECONDS = 60.0  # a longer job hardly notices Ray's start, and gains its retries


def map_while_quicker[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[Result]:
    """`map` in threads, which stops early once the rest would be better left to Ray.

    The first call is made alone, so that it can load and build what all the others share.
    """
    pace = Pace(len(items), allowed_cores())
    threads = min(pace.cores, MOST_THREADS)
    running: deque[Future[Result]] = deque()
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        yield from map(function, items[:1])
        for begun, item in enumerate(items[1:], 1):
            if len(running) > threads:
                yield running.popleft().result()
            if pace.favours_ray(begun - len(running)):
                break
            running.append(pool.submit(function, item))
        yield from (future.result() for future in running)


@dataclass(frozen=True)
class Pace:
    total: int
    cores: int
    clock: float = field(default_factory=time.monotonic)
    processor: float = field(default_factory=time.process_time)

    def favours_ray(self, done: int) -> bool:
        elapsed, used = time.monotonic() - self.clock, time.process_time() - self.processor
        here = elapsed * (self.total - done) / done
        on_ray = RAY_START_SECONDS + here * used / elapsed / self.cores
        return elapsed > TRIAL_SECONDS and here > min(on_ray, LONGEST_SECONDS)
