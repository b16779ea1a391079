"""The classical estimators' fits to the first maps of a split, which are read once for them all."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial

import numpy as np

from cmbforge.analysis.batches import Batch, spread_if_dear
from cmbforge.analysis.estimators import ClassicalEstimator, estimates_of, measure_all
from cmbforge.analysis.marginals import Estimates, Tally
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.samples import Chunks
from cmbforge.simulations.threads import Spread

_Order = tuple[Batch, dict[str, int]]
"""A batch, and the most of its maps that each estimator is to measure."""


def fit_classical(
    estimators: Mapping[str, ClassicalEstimator],
    truths: Mapping[str, Array],
    maps: Chunks,
    pieces: Sequence[Batch],
    spread: Spread,
    advance: Callable[[int], object],
) -> tuple[dict[str, Estimates], dict[str, str]]:
    """Measure the maps through `spread`, and fit the measurements here.

    Args:
        estimators: By name.
        truths: For each of them, the values of the first maps, as many as it is to fit:
            `(sample, parameter)`.
        maps: The split.
        pieces: Its batches, as far as any estimator goes.
        spread: What shares out the measuring, if that is dear.
        advance: It is told the number of maps that each batch has had measured.

    Returns:
        The estimates by name, and the reason for each that is withheld.
    """
    queues = {name: _Queue(estimator, truths[name]) for name, estimator in estimators.items()}

    def orders() -> Iterator[_Order]:
        for batch in pieces:
            left = {name: queue.wanted - batch.start for name, queue in queues.items()}
            if wanted := {name: count for name, count in left.items() if count > 0}:
                yield batch, wanted

    task = partial(_measure, dict(estimators), maps)
    with closing(spread_if_dear(task, orders(), len(pieces), spread)) as results:
        for count, measured in results:
            for name, measurements in measured.items():
                queues[name].add(measurements)
            advance(count)
    for queue in queues.values():
        queue.finish()
    return (
        {name: queue.fitted.estimates for name, queue in queues.items() if queue.wanted},
        {name: queue.reason for name, queue in queues.items() if not queue.wanted},
    )


def _measure(
    estimators: Mapping[str, ClassicalEstimator], split: Chunks, order: _Order
) -> tuple[int, dict[str, Array | str]]:
    """How many maps were used, and each estimator's measurements or its reason for giving none."""
    batch, wanted = order
    maps = batch.read(split).maps[: max(wanted.values())]
    return len(maps), measure_all(estimators, maps, wanted)


class _Queue:
    """Gathers measurements, as some estimators are far quicker on many maps at once."""

    def __init__(self, estimator: ClassicalEstimator, truth: Array) -> None:
        self.estimator, self.truth = estimator, truth
        self.wanted, self.reason = len(truth), ""
        self.waiting: list[Array] = []
        self.fitted = Tally(len(truth))

    def add(self, measurements: Array | str) -> None:
        """The last fit is left to `finish`, when the cores are free for it."""
        if sum(map(len, self.waiting)) >= self.estimator.batch:
            self._fit()
        if isinstance(measurements, str):
            self._withhold(measurements)
        elif self.wanted:
            self.waiting.append(measurements)

    def finish(self) -> None:
        if self.waiting:
            self._fit()
        if self.wanted and len(self.fitted.estimates.answered) < self.wanted / 2:
            self._withhold("most of its fits failed the convergence check")

    def _fit(self) -> None:
        measurements, self.waiting = np.concatenate(self.waiting), []
        truth = self.truth[self.fitted.count :][: len(measurements)]
        try:
            fits = estimates_of(self.estimator, measurements, truth.shape[1])
            self.fitted.add(fits.against(truth))
        except Withheld as reason:
            self._withhold(str(reason))

    def _withhold(self, reason: str) -> None:
        self.wanted, self.reason, self.waiting = 0, self.reason or reason, []
