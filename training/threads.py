"""Work made of many small tensor operations, which threads inside each operation only slow."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

import torch
from threadpoolctl import ThreadpoolController

from cmbforge.simulations.threads import map_in_threads

MOST_THREADS = 8  # beyond this, Python's own lock is the limit
ROUNDS = 3  # items for each thread, before all wait for the slowest


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Run each torch operation on that many threads."""
    threads = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def map_in_torch_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map`, with torch's threads each taking an item of their own.

    BLAS is held to one thread too: OpenBLAS can deadlock if two threads each share out a product.
    """

    def alone(item: Item) -> Result:
        torch.get_num_threads()  # torch tells OpenMP of its limit only when a thread asks
        return function(item)

    source, pools = iter(items), ThreadpoolController()
    threads = min(torch.get_num_threads(), MOST_THREADS)
    size = ROUNDS * threads
    while True:
        with torch_threads(1), pools.limit(limits=1, user_api="blas"):
            results = list(map_in_threads(alone, islice(source, size), threads, ahead=size))
        if not results:
            return
        yield from results
