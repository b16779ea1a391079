"""From chunks on disk to batches, with a few chunks in memory whatever the data's size."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import batched, count, islice, tee

import numpy as np
import torch
from torch import Tensor

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.symmetries import Symmetry, augment
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import Chunks, Samples, readers_of
from cmbforge.simulations.threads import map_in_threads

Batch = tuple[Array, Array]
"""Inputs and their parameters."""

Mix = Callable[[Samples, np.random.Generator], Samples]
"""Gives the same skies at fresh values of the parameters."""

WINDOW_CHUNKS = 4  # shuffled together


def even_split(total: int, parts: int) -> Array:
    """The `parts + 1` boundaries that cut `total` into parts whose sizes differ by 1 at most."""
    return np.arange(parts + 1) * total // parts


class Share:
    """One worker's run of consecutive samples. The shares of all workers hold each sample once."""

    def __init__(self, chunks: Chunks, rank: int, workers: int) -> None:
        self.chunks, self.readers = chunks, readers_of(chunks)
        self.pieces: list[tuple[int, slice]] = []
        start, stop = even_split(sum(chunks.sizes), workers)[rank : rank + 2].tolist()
        for index, size in enumerate(chunks.sizes):
            if max(start, 0) < min(stop, size):
                self.pieces.append((index, slice(max(start, 0), min(stop, size))))
            start, stop = start - size, stop - size

    @property
    def sizes(self) -> Sequence[int]:
        """The number of this worker's samples in each chunk that has any."""
        return [rows.stop - rows.start for _, rows in self.pieces]

    def read(self, index: int) -> Samples:
        """This worker's samples of one of those chunks."""
        chunk, rows = self.pieces[index]
        return self.chunks.read(chunk)[rows]


class Prefetch[Item]:
    """Makes the next item in a thread while the last is in use, and counts the wait for it."""

    def __init__(self) -> None:
        self.waited = 0.0

    def __call__(self, items: Iterable[Item]) -> Generator[Item]:
        source = iter(items)
        made = map_in_threads(lambda _: next(source, None), count(), threads=1, ahead=1)
        with closing(made):
            while True:
                start = time.perf_counter()
                item = next(made)
                self.waited += time.perf_counter() - start
                if item is None:
                    return
                yield item


def read_ahead(chunks: Chunks, indices: Iterable[int]) -> Generator[Samples]:
    """Those chunks in that order, however many are being read at once and whichever ends first."""
    if (readers := readers_of(chunks)) > 1:
        yield from map_in_threads(chunks.read, indices, readers, ahead=readers)
    else:
        yield from map(chunks.read, indices)


def in_order(chunks: Chunks) -> Iterator[Samples]:
    """Every chunk, from the first to the last."""
    return read_ahead(chunks, range(len(chunks.sizes)))


def first_samples(chunks: Chunks, limit: int) -> Iterator[Samples]:
    """The first `limit` samples, or all if there are fewer, a chunk at a time."""
    needed = int(np.count_nonzero(np.cumsum([0, *chunks.sizes])[:-1] < limit))
    for samples in read_ahead(chunks, range(needed)):
        yield samples[:limit]
        limit -= len(samples.maps)


def joined(parts: Iterable[Samples], least_bytes: int) -> Iterator[Samples]:
    """The same samples in parts of that size or more, but for the last."""
    waiting: list[Samples] = []
    size = 0
    for part in parts:
        waiting.append(part)
        size += (part.maps if part.products is None else part.products).nbytes
        if size >= least_bytes:
            yield Samples.join(waiting)
            waiting, size = [], 0
    if waiting:
        yield Samples.join(waiting)


def shuffled_windows(
    chunks: Chunks,
    priors: Priors,
    seed: Sequence[int],
    first_epoch: int,
    symmetries: Sequence[Symmetry] = (),
    mix: Mix | None = None,
) -> Generator[Batch]:
    """Epoch after epoch of the samples, chunks in random order and shuffled a few together.

    Samples that have a response, or a `mix`, get fresh values of their parameters in each epoch.
    Each map is moved by one of the `symmetries`.
    """
    plan, to_read = tee(_window_plan(len(chunks.sizes), seed, first_epoch))
    with closing(read_ahead(chunks, (n for indices, _ in to_read for n in indices))) as stream:
        for indices, rng in plan:
            read = islice(stream, len(indices))
            window = Samples.join([mix(each, rng) if mix else each for each in read])
            window = window[rng.permutation(len(window.maps))]
            if window.response is not None:
                window = window.at(priors.draw(len(window.maps), rng=rng))
            augment(window.maps, symmetries)
            yield window.maps, window.parameters


def _window_plan(
    chunk_count: int, seed: Sequence[int], first_epoch: int
) -> Iterator[tuple[tuple[int, ...], np.random.Generator]]:
    """Each window's chunks, with its epoch's generator, so that reads can run on into the next."""
    for epoch in count(first_epoch):
        rng = np.random.default_rng([*seed, epoch])
        for indices in batched(rng.permutation(chunk_count).tolist(), WINDOW_CHUNKS, strict=False):
            yield indices, rng


class Batches:
    """Cuts a stream of windows into batches of any size, on the device where they lie."""

    def __init__(self, windows: Iterator[tuple[Tensor, Tensor]]) -> None:
        self.windows = windows
        self.left = (torch.empty(0), torch.empty(0))

    def take(self, size: int) -> tuple[Tensor, Tensor]:
        """The next `size` samples."""
        parts = []
        while size:
            inputs, parameters = self.left if len(self.left[0]) else next(self.windows)
            parts.append((inputs[:size], parameters[:size]))
            self.left = (inputs[size:], parameters[size:])
            size -= len(parts[-1][0])
        if len(parts) == 1:
            return parts[0]
        return torch.cat([p[0] for p in parts]), torch.cat([p[1] for p in parts])
