"""The disk and the time that a run will take on this machine, found without simulating a map."""

import math
import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.models.inspector import sample_sizes
from cmbforge.platform.models.saved import new_estimator
from cmbforge.platform.runtime.cores import local_cores
from cmbforge.platform.runtime.mapping import RAY_START_SECONDS, is_long
from cmbforge.platform.store.layout import SplitLayout, compression_for, store_bytes
from cmbforge.platform.store.source import drawing_seconds, reading_seconds
from cmbforge.platform.summaries.making import NO_REUSE, plan_reuse
from cmbforge.simulations.conventions import SPLITS, Array, cell_count
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.samples import ChunksInMemory, Samples
from cmbforge.simulations.simulator import Simulator
from cmbforge.training.data.survey import adapt_count
from cmbforge.training.estimator import NeuralEstimator
from cmbforge.training.loop import fit
from cmbforge.training.networks import Summarising, SummaryPlan
from cmbforge.training.recipe import Recipe

START_SECONDS = 12.0  # for the imports and the report's figures
REFERENCE_FLOPS = 1.2e11  # of a core on which maps and summaries take what their plans say
TIMED_VALUES = 2**18  # in one step of a pixel network
SECONDS_PER_POSTERIOR = {"mixture": 1e-3, "flow": 4e-3}
CLASSICAL_SECONDS = 400.0  # of one core where a map takes a second. They go as the root of that
CHECK_COST = 4  # of the check for strange maps, in simulations of a map


@dataclass(frozen=True)
class Outlook:
    """Of `cmbforge run`, on the CPU and with CAMB's results at hand."""

    experiment: Experiment
    simulator: Simulator

    @property
    def map_bytes(self) -> int:
        """Of a store of the maps."""
        return store_bytes(self.experiment, compressed_to=compression_for(self._survey.mask))

    @property
    def disk_bytes(self) -> int:
        """Of the store that the experiment asks for."""
        if self._plan is None or self.experiment.data.keep == "maps":
            return self.map_bytes
        return store_bytes(self.experiment, summaries=self._summaries)

    def seconds(self, bound_seconds: float) -> float:
        """On the clock, given how long the Fisher bound took."""
        experiment, cores = self.experiment, local_cores()
        maps = [
            SplitLayout.of(experiment, name, experiment.sky.traits.is_linear) for name in SPLITS
        ]
        drawing = drawing_seconds(maps[0]) + experiment.sky.extra_seconds
        summary = self._plan.seconds if self._plan else 0.0
        examples, checked = sample_sizes(self._values)
        checked = min(checked, experiment.data.train + experiment.data.val)
        alone = (adapt_count(self._values) + 3 * examples) * (summary + drawing)
        shared = checked * (summary + CHECK_COST * reading_seconds(maps[0]))
        for layout in maps:
            summarised = layout.summarised(self._summaries)
            cost = summarised.passes * summary + max(summarised.components, 1) * drawing
            shared += layout.size * cost
        if experiment.evaluation.classical and self._survey.spectra is not None:
            shared += CLASSICAL_SECONDS * math.sqrt(summary + drawing)
        start = START_SECONDS + 2 * RAY_START_SECONDS * is_long(shared, cores)
        scoring = SECONDS_PER_POSTERIOR[self._estimator.density] * experiment.data.test
        modelled = (alone + shared / cores + scoring) * REFERENCE_FLOPS / _flops()
        return start + modelled + self._training_seconds() + bound_seconds

    def _training_seconds(self) -> float:
        """From a few steps of the real loop, on random numbers."""
        experiment, training, plan = self.experiment, self.experiment.training, self._plan
        timed = max(2, min(training.batch_size, TIMED_VALUES // self._values))
        batch, steps = (training.batch_size, 20) if plan else (timed, 3)
        shape = (plan.length,) if plan else (experiment.channel_count, self._survey.mask.size)
        rng = np.random.default_rng(0)

        def samples(count: int) -> ChunksInMemory:
            values: Array = rng.uniform(0.5, 1, (count, *shape)).astype(np.float32)
            parameters = experiment.priors.draw(count, rng=rng)
            return ChunksInMemory([Samples(values, parameters, np.arange(count))])

        with torch.random.fork_rng(devices=[]):
            estimator, train = new_estimator(experiment, self._survey.mask), samples(batch * steps)
            if plan and isinstance(estimator.network, Summarising):
                estimator.network.adapt_learned(torch.as_tensor(train.read(0).maps[:64]))
            recipe = Recipe(epochs=2, batch_size=batch, learning_rate=1e-9)
            first, second = fit(estimator, train, samples(2), recipe, summarised=bool(plan)).epochs
        seen = experiment.data.train * (training.values_per_sky or 1) + experiment.data.val / 3
        seconds = (second["seconds"] - first["seconds"]) / (batch * steps) * seen * training.epochs
        return min(seconds, 60 * (training.minutes or math.inf))

    @property
    def _values(self) -> int:
        return self.experiment.channel_count * cell_count(self.experiment.sky.nside)

    @cached_property
    def _estimator(self) -> NeuralEstimator:
        return new_estimator(self.experiment)

    @cached_property
    def _survey(self) -> Survey:
        simulator = self.simulator
        return Survey.of(simulator.instrument, self.experiment.sky.parameters, simulator.sky)

    @cached_property
    def _network(self) -> Summarising | None:
        network = self._estimator.network
        return network if isinstance(network, Summarising) and network.summary_settings else None

    @cached_property
    def _plan(self) -> SummaryPlan | None:
        return self._network.plan(self._survey) if self._network else None

    @cached_property
    def _summaries(self) -> dict[str, int]:
        """As much of `Record.summaries` as a layout needs."""
        reuse = NO_REUSE
        if self._network and self.experiment.data.keep == "summaries":
            reuse, _ = plan_reuse(self.experiment, self._network, self.simulator, self._survey)
        return {
            "length": self._plan.length if self._plan else 0,
            **reuse,
            "has_line": self.experiment.sky.traits.is_linear,
        }


def _flops() -> float:
    """How fast one core multiplies matrices here."""
    matrix, seconds = np.ones((768, 768), np.float32), []
    with threadpool_limits(1):
        for _ in range(40):
            start = time.perf_counter()
            matrix @ matrix
            seconds.append(time.perf_counter() - start)
    return 2 * len(matrix) ** 3 / min(seconds)
