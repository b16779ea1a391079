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
from cmbforge.platform.models.channel_inspector import AnyInspector, ChannelInspector
from cmbforge.platform.models.inspector import Inspector
from cmbforge.platform.models.saved import new_estimator, save_model
from cmbforge.platform.models.trained import Model, load_model
from cmbforge.platform.parts.tables import Tables
from cmbforge.platform.runs.curves import write_curves
from cmbforge.platform.runs.folder import RunFolder
from cmbforge.platform.store import Store
from cmbforge.platform.store.dataset import Dataset
from cmbforge.platform.store.record import without_summaries
from cmbforge.platform.summaries.stage import TYPICALITY, Stage
from cmbforge.simulations.conventions import SPLITS, Split
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.instrument.symmetries import shared_symmetries
from cmbforge.simulations.samples import AtFixedValues, Chunks
from cmbforge.training.data.fixed_stage import FixedStage, Summarised
from cmbforge.training.data.survey import maps_to_adapt
from cmbforge.training.estimator import NeuralEstimator
from cmbforge.training.history import History
from cmbforge.training.loop import Diverged, fit, worker_rank
from cmbforge.training.networks import Cleans, Summarising
from cmbforge.training.precision import half_precision_suits
from cmbforge.training.recipe import Recipe

CURVE_SECONDS = 10
DIVERGED = "Training diverged and kept its best epoch: a lower learning rate may do better."

Hooks = dict[str, Any]
Listener = Callable[[list[float], float], None]
"""Is told the validation errors at the milestones so far, and the seconds of training."""


def check_network(experiment: Experiment) -> None:
    """Find a mistake in the network's settings before any time is spent on maps."""
    new_estimator(experiment)
    if experiment.multipoles.start > experiment.sky.band_limit:
        raise InputError("The sky has no multipole that the network reads: lower model.lmin.")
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
    summaries: Store | None = None
    """Of the store's maps, by this network's first stage."""

    def run(self, device: torch.device, listener: Listener | None = None) -> None:
        """Train, from the folder's checkpoint if it has one. The first worker saves the model."""
        self.store.require_visible()
        if self.folder.trained:  # a worker was lost after the model had been saved
            return
        report = _Reporter(self.folder, listener)
        report("weighting the maps", 0)
        checkpoint = self.folder.checkpoint
        try:
            history, model = Learner(self.experiment, self.store, self.summaries).learn(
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
    summaries: Store | None = None

    def learn(self, device: torch.device, **hooks: Any) -> tuple[History, Model | None]:
        """Train, with these `hooks` of `training.loop.fit`. The first worker alone gets a model."""
        start = self.experiment.training.init_from
        earlier = load_model(start, allow=own_classes(self.experiment)) if start else None
        seen = earlier.tables if earlier else {}
        seen_skies.require_unseen_test(self.store, seen)
        summaries = self.summaries
        # If a straight line does not give the summaries at fresh values, the maps must.
        if (
            summaries
            and summaries.record.has_response > summaries.stored("train").layout.has_response
        ):
            summaries = None
        learn = partial(self._from_summaries, summaries) if summaries else self._from_maps
        estimator = self._new_estimator(earlier)
        history, inspect = learn(estimator, earlier, device, hooks)
        return history, self._model(estimator, inspect(), seen) if worker_rank() == 0 else None

    def _from_maps(
        self, estimator: NeuralEstimator, earlier: Model | None, device: torch.device, hooks: Hooks
    ) -> tuple[History, Callable[[], AnyInspector]]:
        instrument, sky = build_instrument(self.experiment, self.store.tables), self._sky(earlier)
        survey = Survey.of(instrument, self.experiment.sky.parameters, sky)
        maps = maps_to_adapt(self.store.split("train"))
        estimator.adapt(survey, maps)
        recipe = self._recipe(half_precision_suits(estimator, survey, maps, device))
        del maps
        augment = self.experiment.training.augment and not self.store.imported
        symmetries = shared_symmetries(instrument, sky) if augment else ()
        self._start(estimator, earlier)
        splits = self._splits(self.store.split)
        history = fit(estimator, *splits, recipe, device=device, symmetries=symmetries, **hooks)
        if isinstance(network := estimator.network, Cleans):
            fixed = FixedStage(network.fixed, estimator.priors, device)
            train, val = (Summarised(chunks, fixed) for chunks in splits)
            fitted = self.experiment, estimator, train, val, None if self.store.imported else sky
            return history, partial(ChannelInspector.fit, *fitted)
        return history, partial(
            Inspector.fit, estimator, self.store, survey, instrument.preparation
        )

    def _from_summaries(
        self,
        summaries: Store,
        estimator: NeuralEstimator,
        earlier: Model | None,
        device: torch.device,
        hooks: Hooks,
    ) -> tuple[History, Callable[[], AnyInspector]]:
        summaries.require_visible()
        stage, network = Stage(summaries.tables), estimator.network
        assert isinstance(network, Summarising)
        stage.install(estimator)
        network.adapt_learned(torch.as_tensor(maps_to_adapt(summaries.stored("train"))))
        self._start(estimator, earlier)
        mix = stage.mix
        splits, recipe = self._splits(summaries.stored), self._recipe(half_suits=False)
        history = fit(estimator, *splits, recipe, device=device, summarised=True, mix=mix, **hooks)
        if isinstance(network, Cleans):
            sky = self._sky(None)
            return history, partial(ChannelInspector.fit, self.experiment, estimator, *splits, sky)
        return history, partial(Inspector.from_arrays, estimator, stage.group(TYPICALITY))

    def _recipe(self, half_suits: bool) -> Recipe:
        training = self.experiment.training
        settings = training.model_dump(include={field.name for field in fields(Recipe)})
        half = half_suits if training.precision == "auto" else training.precision == "bfloat16"
        return Recipe(**settings, half_precision=half, seed=self.experiment.seed)

    def _splits(self, split: Callable[[Split], Chunks]) -> tuple[Chunks, Chunks]:
        def at_values(name: Split) -> Chunks:
            experiment, chunks = self.experiment, split(name)
            if not (count := experiment.training.values_per_sky) or chunks.read(0).response is None:
                return chunks
            seed = [experiment.seed, SPLITS.index(name), count]
            return AtFixedValues(chunks, experiment.priors, count, seed)

        return at_values("train"), at_values("val")

    def _new_estimator(self, earlier: Model | None) -> NeuralEstimator:
        experiment = self.experiment
        torch.manual_seed(experiment.seed)
        inherits = experiment.training.density == "auto"
        density = earlier.estimator.density if earlier and inherits else None
        return new_estimator(experiment, self.store.mask, density)

    def _start(self, estimator: NeuralEstimator, earlier: Model | None) -> None:
        if earlier:
            _take_weights(estimator, earlier.estimator)
        torch.manual_seed(self.experiment.seed + worker_rank())  # each worker its own dropout

    def _sky(self, earlier: Model | None) -> object:
        """Imported maps have no sky model, unless they retrain a run that had the same one."""
        if not self.store.imported:
            return build_sky(self.experiment, self.store.tables)
        if earlier and not earlier.imported and earlier.experiment.sky == self.experiment.sky:
            return build_sky(earlier.experiment, earlier.tables)
        return None

    def _model(self, estimator: NeuralEstimator, inspector: AnyInspector, earlier: Tables) -> Model:
        store = self.store
        tables = {
            name: table
            for name, table in without_summaries(store.tables).items()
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
