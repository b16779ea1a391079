"""Ways to share out work: the project's one pool of threads, and what stands for a cluster."""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol


class Spread(Protocol):
    """An ordered `map` that may run in threads or on a cluster, with one core for each call."""

    def __call__[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], *, core_seconds: float
    ) -> Iterator[Result]:
        """The results in the order of `items`, which are taken as there is room for them.

        Args:
            function: It must pickle. Threads may share it, and a worker keeps its copy from one
                item to the next.
            items: They must pickle too, as must the results.
            core_seconds: About how long one core would take over all the items.
        """


def serially[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], *, core_seconds: float
) -> Iterator[Result]:
    """The plainest `Spread`: one item after another, in this thread."""
    return map(function, items)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, *, ahead: int = 0
) -> Generator[Result]:
    """`map` in that many threads, which end with the generator.

    It takes `ahead` items beyond the result last given, by default two for each thread.
    """
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items, buffersize=ahead or 2 * threads)
