"""Work made of many small tensor operations, which threads inside each operation only slow."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

MOST_THREADS = 8  # beyond this, Python's own lock is the limit


@contextmanager
def one_thread() -> Iterator[int]:
    """Run each torch operation on one thread. Gives the number that there were."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


def side_by_side(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with torch's threads each taking an item of their own."""
    source = iter(items)
    with one_thread() as threads, ThreadPoolExecutor(min(threads, MOST_THREADS)) as pool:
        while group := list(islice(source, min(threads, MOST_THREADS))):
            yield from pool.map(function, group)
