import threading
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import ChunksInMemory, Samples
from cmbforge.training.data.spool import Spool
from cmbforge.training.data.streams import (
    Batches,
    Share,
    first_samples,
    in_order,
    shuffled_windows,
)

PRIORS = Priors({"x": (-1, 1)})
chunk_sizes = st.lists(st.integers(1, 9), min_size=1, max_size=12)


def numbered(sizes):
    numbers = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    return ChunksInMemory([Samples(n[:, None, None] * 1.0, -n[:, None], n) for n in numbers])


def batches_of(*arguments):
    return Batches(tuple(map(torch.tensor, window)) for window in shuffled_windows(*arguments))


@given(sizes=chunk_sizes, workers=st.integers(1, 5))
def test_shares_hold_each_sample_once_and_are_even(sizes, workers):
    shares = [Share(numbered(sizes), rank, workers) for rank in range(workers)]
    skies = [sky for share in shares for chunk in in_order(share) for sky in chunk.sky]

    assert skies == list(range(sum(sizes)))
    assert np.ptp([sum(share.sizes) for share in shares]) <= 1


@given(sizes=chunk_sizes, first=st.integers(1, 7))
def test_an_epoch_holds_each_sample_once_with_its_own_label(sizes, first):
    batches = batches_of(numbered(sizes), PRIORS, [0], 0)
    for _ in range(2):
        parts = [
            batches.take(size) for size in (min(first, sum(sizes)), sum(sizes) - first) if size > 0
        ]
        maps, labels = (torch.cat(arrays).numpy().ravel() for arrays in zip(*parts, strict=True))
        assert sorted(maps) == list(range(sum(sizes)))
        np.testing.assert_array_equal(labels, -maps)


def test_epochs_differ_and_any_one_can_be_made_again():
    def epochs(first):
        batches = batches_of(numbered([10] * 9), PRIORS, [3], first)
        return [batches.take(90)[0].ravel().tolist() for _ in range(2)]

    assert epochs(0)[0] != epochs(0)[1] == epochs(1)[0]


class LastAskedFirstGiven:
    """Of the first four reads, none ends until all have begun, and they end in reverse order."""

    readers = 4

    def __init__(self, chunks):
        self.chunks, self.sizes = chunks, chunks.sizes
        self.begun, self.ended, self.change = 0, [], threading.Condition()

    def read(self, index):
        with self.change:
            turn, self.begun = self.begun, self.begun + 1
            self.change.wait_for(lambda: turn >= 3 or turn + 1 in self.ended, timeout=10)
            self.ended.append(turn)
            self.change.notify_all()
        return self.chunks.read(index)


def test_chunks_are_read_at_once_and_the_order_of_their_arrival_changes_nothing():
    def two_epochs(chunks):
        def mix(samples, rng):
            return Samples(samples.maps + rng.random(), samples.parameters, samples.sky)

        return list(islice(shuffled_windows(Share(chunks, 0, 1), PRIORS, [0], 0, mix=mix), 4))

    chunks = numbered([3] * 6)
    contrary = LastAskedFirstGiven(chunks)

    np.testing.assert_equal(two_epochs(contrary), two_epochs(chunks))
    assert [turn for turn in contrary.ended if turn < 4] == [3, 2, 1, 0]


@given(sizes=chunk_sizes, limit=st.integers(0, 60))
def test_the_first_samples_come_from_no_more_chunks_than_hold_them(sizes, limit):
    parts = [part.sky.tolist() for part in first_samples(numbered(sizes), limit)]

    assert all(parts)
    assert [sky for part in parts for sky in part] == list(range(min(limit, sum(sizes))))


def test_a_sky_with_a_response_comes_at_a_fresh_parameter_each_time():
    base, response = np.full((1, 1, 3), 5, np.float32), np.float32([[[1, 2, 3]]])
    chunks = ChunksInMemory(
        [Samples(base + 0.5 * response, np.array([[0.5]]), np.zeros(1), response)]
    )
    maps, values = (part.numpy() for part in batches_of(chunks, PRIORS, [0], 0).take(20))

    assert len(np.unique(values)) == 20
    np.testing.assert_allclose(maps, base + values[..., None] * response, rtol=1e-5)


@pytest.mark.parametrize("extra", ["response", "nuisances"])
def test_a_spool_gives_back_what_went_in(rng, extra):
    maps = rng.standard_normal((700, 2, 1000), dtype=np.float32)
    samples = Samples(maps, rng.random((700, 1)), np.arange(700), **{extra: -maps})
    spool = Spool(samples[start : start + 100] for start in range(0, 700, 100))
    back = Samples.join([spool.read(index) for index in reversed(range(len(spool.sizes)))][::-1])
    spool.close()

    assert len(spool.sizes) > 1
    np.testing.assert_equal(vars(back), vars(samples))
