"""What each of Ray Train's workers does."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any

import numpy as np
import torch

from cmbforge.platform.assembly import build_instrument, build_sky
from cmbforge.platform.experiment.own_code import own_classes
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import write_atomically
from cmbforge.platform.models import seen_skies
from cmbforge.platform.models.inspector import Inspector
from cmbforge.platform.models.saved import new_estimator, save_model
from cmbforge.platform.models.trained import Model, load_model
from cmbforge.platform.parts.tables import Tables
from cmbforge.platform.runs.curves import write_curves
from cmbforge.platform.runs.folder import RunFolder
from cmbforge.platform.store import Store
from cmbforge.platform.store.dataset import Dataset
from cmbforge.simulations.conventions import SPLITS, Array, Split, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.instrument.symmetries import shared_symmetries
from cmbforge.simulations.samples import AtFixedValues, Chunks
from cmbforge.training.data.streams import first_samples
from cmbforge.training.estimator import NeuralEstimator
from cmbforge.training.history import History
from cmbforge.training.loop import Diverged, fit, worker_rank
from cmbforge.training.precision import half_precision_suits
from cmbforge.training.recipe import Recipe

ADAPT_MAPS, ADAPT_VALUES = 1000, 50_000_000  # whichever is fewer
CURVE_SECONDS = 10
DIVERGED = "Training diverged and kept its best epoch: a lower learning rate may do better."

Listener = Callable[[list[float], float], None]
"""Is told the validation errors at the milestones so far, and the seconds of training."""


def check_network(experiment: Experiment) -> None:
    """Find a mistake in the network's settings before any time is spent on maps."""
    new_estimator(experiment)
    if experiment.training.values_per_sky and not experiment.sky.traits.is_linear:
        raise InputError("Only f_NL skies can be seen at several values: unset values_per_sky.")
    if experiment.training.init_from:
        load_model(experiment.training.init_from, allow=own_classes(experiment))


@dataclass(frozen=True)
class TrainingJob:
    """One training into a run's folder. It is validated at the fractions `milestones` too."""

    experiment: Experiment
    store: Store
    folder: RunFolder
    milestones: tuple[float, ...] = ()

    def run(self, device: torch.device, listener: Listener | None = None) -> None:
        """Train, from the folder's checkpoint if it has one. The first worker saves the model."""
        self.store.require_visible()
        if self.folder.trained:  # a worker was lost after the model had been saved
            return
        report = _Reporter(self.folder, listener)
        report("weighting the maps", 0)
        checkpoint = self.folder.checkpoint
        try:
            history, model = Learner(self.experiment, self.store).learn(
                device,
                milestones=self.milestones,
                checkpoint=checkpoint.read_bytes() if checkpoint.exists() else None,
                on_checkpoint=partial(write_atomically, checkpoint),
                on_progress=report,
                on_validation=report.validated,
            )
        except Diverged:
            checkpoint.unlink(missing_ok=True)  # so that the folder takes mended settings
            raise
        if model:
            write_atomically(self.folder.history, json.dumps(asdict(history), indent=2).encode())
            report.write_curves(history)
            save_model(model, self.folder.model)


@dataclass(frozen=True)
class Learner:
    """From a set of maps to a model whose intervals are still to be checked. It writes nothing."""

    experiment: Experiment
    store: Dataset

    def learn(self, device: torch.device, **hooks: Any) -> tuple[History, Model | None]:
        """Train, with these `hooks` of `training.loop.fit`. The first worker alone gets a model."""
        start = self.experiment.training.init_from
        earlier = load_model(start, allow=own_classes(self.experiment)) if start else None
        seen = earlier.tables if earlier else {}
        seen_skies.require_unseen_test(self.store, seen)
        instrument, sky = build_instrument(self.experiment, self.store.tables), self._sky(earlier)
        survey = Survey.of(instrument, self.experiment.sky.parameters, sky)
        per_map = self.experiment.channel_count * cell_count(self.experiment.sky.nside)
        count = min(ADAPT_MAPS, max(8, ADAPT_VALUES // per_map))
        sample = first_samples(self.store.split("train"), count)
        maps = np.concatenate([chunk.maps for chunk in sample])
        estimator = self._adapted_estimator(survey, maps, earlier)
        recipe = self._recipe(half_precision_suits(estimator, survey, maps, device))
        del maps
        augment = self.experiment.training.augment and not self.store.imported
        history = fit(
            estimator,
            self._split("train"),
            self._split("val"),
            recipe,
            device=device,
            symmetries=shared_symmetries(instrument, sky) if augment else (),
            **hooks,
        )
        if worker_rank() != 0:
            return history, None
        inspector = Inspector.fit(estimator, self.store, survey, instrument.preparation)
        return history, self._model(estimator, inspector, seen)

    def _recipe(self, half_suits: bool) -> Recipe:
        training = self.experiment.training
        settings = training.model_dump(include={field.name for field in fields(Recipe)})
        half = half_suits if training.precision == "auto" else training.precision == "bfloat16"
        return Recipe(**settings, half_precision=half, seed=self.experiment.seed)

    def _split(self, name: Split) -> Chunks:
        experiment, chunks = self.experiment, self.store.split(name)
        if not (count := experiment.training.values_per_sky) or chunks.read(0).response is None:
            return chunks
        seed = [experiment.seed, SPLITS.index(name), count]
        return AtFixedValues(chunks, experiment.priors, count, seed)

    def _adapted_estimator(
        self, survey: Survey, maps: Array, earlier: Model | None
    ) -> NeuralEstimator:
        experiment = self.experiment
        torch.manual_seed(experiment.seed)
        inherits = experiment.training.density == "auto"
        density = earlier.estimator.density if earlier and inherits else None
        estimator = new_estimator(experiment, survey.mask, density)
        estimator.adapt(survey, maps)
        if earlier:
            _take_weights(estimator, earlier.estimator)
        torch.manual_seed(experiment.seed + worker_rank())  # each worker its own dropout
        return estimator

    def _sky(self, earlier: Model | None) -> object:
        """Imported maps have no sky model, unless they retrain a run that had the same one."""
        if not self.store.imported:
            return build_sky(self.experiment, self.store.tables)
        if earlier and not earlier.imported and earlier.experiment.sky == self.experiment.sky:
            return build_sky(earlier.experiment, earlier.tables)
        return None

    def _model(self, estimator: NeuralEstimator, inspector: Inspector, earlier: Tables) -> Model:
        store = self.store
        tables = {
            name: table
            for name, table in store.tables.items()
            if not name.startswith(store.experiment.sky.bulky_tables)
        }
        tables |= seen_skies.tables_after(store, earlier)
        return Model(self.experiment, estimator, inspector, tables, store.imported)


def _take_weights(estimator: NeuralEstimator, source: NeuralEstimator) -> None:
    """Only what was learned carries over: weighting and scaling belong to the new maps."""
    earlier = dict(source.named_parameters())
    shapes = {name: weight.shape for name, weight in estimator.named_parameters()}
    if shapes != {name: weight.shape for name, weight in earlier.items()}:
        raise InputError(
            "The network in training.init_from has other shapes than this one: use its model "
            "settings, fields, mask, priors, kind of loss and density, or start afresh."
        )
    estimator.load_state_dict(earlier, strict=False)


class _Reporter:
    """The first worker's news, through files that the driver and TensorBoard see."""

    def __init__(self, folder: RunFolder, listener: Listener | None) -> None:
        self.folder, self.listener = folder, listener
        self.history = History()
        self.written_at, self.drawn_at = -np.inf, time.monotonic()

    def __call__(self, detail: str, fraction: float) -> None:
        if worker_rank() == 0 and (fraction == 1 or time.monotonic() - self.written_at > 1):
            so_far = {"milestones": self.history.milestones, "seconds": self.history.seconds}
            state = json.dumps({"detail": detail, "fraction": fraction} | so_far)
            write_atomically(self.folder.progress, state.encode(), durable=False)
            self.written_at = time.monotonic()

    def validated(self, history: History) -> None:
        self.history = history
        if worker_rank() == 0 and time.monotonic() - self.drawn_at > CURVE_SECONDS:
            self.write_curves(history)
        if self.listener:
            self.listener(history.milestones, history.seconds)

    def write_curves(self, history: History) -> None:
        write_curves(history, self.folder.path / "tensorboard", time.time() - history.seconds)
        self.drawn_at = time.monotonic()
