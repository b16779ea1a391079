"""An evaluation in pieces: how it is cut, what it reads, and where it is sent."""

import pickle
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.analysis import batches as module
from cmbforge.analysis.batches import batches, spread_if_dear
from cmbforge.analysis.side_by_side import evaluate
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.samples import ChunksInMemory


@dataclass
class Watched:
    """`samples` in chunks of `size`, with a record of which are read."""

    samples: object
    size: int
    seen: set = field(default_factory=set)

    @property
    def sizes(self):
        total = len(self.samples.maps)
        return np.diff([*range(0, total, self.size), total]).tolist()

    def read(self, index):
        self.seen.add(index)
        return self.samples[index * self.size : (index + 1) * self.size]


def variances(maps):
    return maps.var(axis=(1, 2))[:, None]


def draws_around(unit, variance):
    return variance[:, None] / unit * np.linspace(0.7, 1.3, 50)[:, None]


def network(unit, maps):
    return draws_around(unit, variances(maps))


@pytest.fixture(scope="module")
def case(experiment):
    simulator = experiment()
    samples = simulator.simulate(1, "test", range(200))
    return simulator, samples, np.mean(variances(samples.maps) / samples.parameters)


@given(st.lists(st.integers(0, 40), max_size=30), st.integers(1, 20), st.integers(0, 500))
def test_batches_hold_the_first_samples_once_and_in_order(sizes, fewest, stop):
    found, starts = batches(sizes, fewest, stop), np.cumsum([0, *sizes])
    needed = [index for index, size in enumerate(sizes) if size and starts[index] < stop]
    assert [index for batch in found for index in batch.chunks] == needed
    for batch in found:
        held = [sizes[index] for index in batch.chunks]
        assert batch.start == starts[batch.chunks[0]]
        assert sum(held[:-1]) < fewest
        assert sum(held) >= fewest or batch is found[-1]


@pytest.mark.parametrize(
    ("clock", "cores", "sent"),
    [
        ([50, 0.1], [50, 0.1], []),  # a slow start
        ([1, 1], [0.1, 0.1], []),  # a busy machine
        ([0.1, 0.1], [6, 6], []),  # many cores, which do it in 5 s
        ([1, 1], [2, 2], [100]),
    ],
)
def test_only_what_would_take_long_here_is_spread(clock, cores, sent, monkeypatch):
    def readings(seconds):
        return partial(next, iter([0, seconds[0], 0, seconds[1]]))

    def spread(function, items, *, core_seconds):
        costs.append(core_seconds)
        return map(function, items)

    costs = []
    timers = SimpleNamespace(perf_counter=readings(clock), process_time=readings(cores))
    monkeypatch.setattr(module, "time", timers)
    assert list(spread_if_dear(abs, range(0, -52, -1), 52, spread)) == list(range(52))
    assert costs == sent


def test_scores_are_the_same_from_copies_that_work_in_any_order(case, monkeypatch):
    def elsewhere(function, items, *, core_seconds):
        next(calls)
        results = [pickle.loads(pickle.dumps(function))(item) for item in [*items][::-1]]
        return iter(pickle.loads(pickle.dumps(results[::-1])))

    (simulator, samples, unit), calls = case, count()
    run = partial(
        evaluate, Watched(samples, 7), simulator.priors, partial(network, unit), simulator
    )
    here = run(subset=150).metrics()
    monkeypatch.setattr(module, "CHEAP_SECONDS", -1)
    assert run(subset=150, spread=elsewhere).metrics() == here
    assert next(calls) == 2


@pytest.mark.parametrize(("subset", "read"), [(5, 32), (70, 70)])
def test_given_other_inputs_it_reads_only_the_maps_that_it_needs(subset, read, case):
    simulator, samples, unit = case
    maps, steps = Watched(samples, 1), []
    found = evaluate(
        maps,
        simulator.priors,
        partial(draws_around, unit),
        simulator,
        subset=subset,
        inputs=Watched(replace(samples, maps=variances(samples.maps)), 64),
        on_progress=lambda *step: steps.append(step),
    )
    whole = ChunksInMemory([samples])
    plain = evaluate(whole, simulator.priors, partial(network, unit), simulator, subset=subset)

    assert maps.seen == set(range(read))
    assert steps[-1] == (200 + subset, 200 + subset)
    assert found.example.measured == pytest.approx(plain.example.measured)
    for name in ("network", "exact"):
        assert found.estimates[name].mean == pytest.approx(plain.estimates[name].mean)
    with pytest.raises(InputError, match="200 test maps"):
        evaluate(maps, simulator.priors, variances, None, inputs=Watched(samples[:9], 4))


@pytest.mark.parametrize(("room", "sizes"), [(1000, [16, 16, 8]), (12, [12, 12, 12, 4])])
def test_single_maps_are_joined_as_far_as_memory_allows(room, sizes, case, monkeypatch):
    def counting(maps):
        given.append(len(maps))
        return variances(maps)

    (simulator, samples, _), given = case, []
    monkeypatch.setattr(module, "BATCH_BYTES", room * samples.maps[0].nbytes)
    found = evaluate(Watched(samples[:40], 1), simulator.priors, counting, simulator, subset=2)
    assert given == sizes
    assert found.example.averaged == min(room, 32)
