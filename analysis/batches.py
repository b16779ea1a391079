"""Cutting a split into pieces of work, and sharing them out if they prove dear."""

import time
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from cmbforge.simulations.samples import Chunks, Samples
from cmbforge.simulations.threads import Spread

BATCH_BYTES = 200 * 2**20
CHEAP_SECONDS = 10.0
TRIAL_PIECES = 2  # the first also builds tables and loads libraries, so the second is timed


@dataclass(frozen=True)
class Batch:
    """Some chunks in a row."""

    chunks: tuple[int, ...]
    """Their numbers."""
    start: int
    """The number of the first sample within its split."""

    def read(self, split: Chunks) -> Samples:
        """Their samples, joined."""
        parts = [split.read(index) for index in self.chunks]
        return Samples.join(parts) if len(parts) > 1 else parts[0]


def batches(sizes: Sequence[int], fewest: int, stop: int | None = None) -> list[Batch]:
    """Join chunks of these sizes until each batch but the last has `fewest` samples or more.

    Chunks that are empty, or lie beyond the first `stop` samples, are left out.
    """
    found: list[Batch] = []
    chunks: list[int] = []
    start = end = 0
    for index in np.flatnonzero(sizes).tolist():
        if stop is not None and end >= stop:
            break
        chunks.append(index)
        end += sizes[index]
        if end - start >= fewest:
            found.append(Batch(tuple(chunks), start))
            chunks, start = [], end
    return [*found, Batch(tuple(chunks), start)] if chunks else found


def most_in_a_batch(samples: Samples) -> int:
    """How many samples like these fit into `BATCH_BYTES`, or 1 if none does."""
    arrays = [samples.maps] if samples.response is None else [samples.maps, samples.response]
    return max(1, BATCH_BYTES // sum(int(array[0].nbytes) for array in arrays))


def spread_if_dear[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], count: int, spread: Spread
) -> Generator[Result]:
    """`map` over `count` items of like cost. The first are done here, to learn that cost.

    The rest go to `spread` only if they would take long here, where libraries use all the cores.
    """
    source, seconds, core_seconds = iter(items), 0.0, 0.0
    for item in islice(source, TRIAL_PIECES):
        began, used = time.perf_counter(), time.process_time()
        result = function(item)
        seconds, core_seconds = time.perf_counter() - began, time.process_time() - used
        yield result
    left = max(0, count - TRIAL_PIECES)
    if left * min(seconds, core_seconds) <= CHEAP_SECONDS:  # a busy machine slows the clock alone
        yield from map(function, source)
    else:
        yield from spread(function, source, core_seconds=left * core_seconds)
