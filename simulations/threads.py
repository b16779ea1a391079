"""The project's one pool of threads."""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], threads: int, *, ahead: int = 0
) -> Generator[Result]:
    """`map` in that many threads, which end with the generator.

    It takes `ahead` items beyond the result last given, by default two for each thread.
    """
    with ThreadPoolExecutor(threads) as pool:
        yield from pool.map(function, items, buffersize=ahead or 2 * threads)
