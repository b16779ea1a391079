"""What each of Ray Train's workers does."""

import json
import time
from dataclasses import asdict, dataclass, fields
from functools import partial

import numpy as np
import torch

from cmbforge.analysis.typicality import Typicality
from cmbforge.platform import seen_skies
from cmbforge.platform.assembly import build_instrument, build_sky
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import write_atomically
from cmbforge.platform.model import Model, load_model, new_estimator, save_model
from cmbforge.platform.runs import RunFolder
from cmbforge.platform.store import Store
from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.skies import Sky
from cmbforge.training.estimator import Estimator
from cmbforge.training.loop import Diverged, fit, worker_rank
from cmbforge.training.recipe import Recipe
from cmbforge.training.streams import first_samples
from cmbforge.training.survey import Survey

ADAPT_MAPS, ADAPT_VALUES = 1000, 50_000_000  # whichever is fewer
TYPICAL_MAPS, TYPICAL_VALUES = 6000, 400_000_000


def check_network(experiment: Experiment) -> None:
    """Find a mistake in the network's settings before any time is spent on maps."""
    new_estimator(experiment)
    if experiment.training.init_from:
        load_model(experiment.training.init_from)


@dataclass(frozen=True)
class TrainingJob:
    experiment: Experiment
    store: Store
    folder: RunFolder

    def run(self, device: torch.device) -> None:
        self.store.require_visible()
        if self.folder.trained:  # a worker was lost after the model had been saved
            return
        report = _Reporter(self.folder)
        report("weighting the maps", 0)
        start = self.experiment.training.init_from
        earlier = load_model(start) if start else None
        seen = earlier.tables[seen_skies.TABLE] if earlier else seen_skies.NO_SKIES
        seen_skies.require_unseen_test(self.store, seen)
        estimator = self._adapted_estimator(earlier)
        checkpoint = self.folder.checkpoint
        try:
            history = fit(
                estimator,
                self.store.split("train"),
                self.store.split("val"),
                self._recipe(),
                device=device,
                checkpoint=checkpoint.read_bytes() if checkpoint.exists() else None,
                on_checkpoint=partial(write_atomically, checkpoint),
                on_progress=report,
            )
        except Diverged:
            checkpoint.unlink(missing_ok=True)  # so that the folder takes mended settings
            raise
        if worker_rank() == 0:
            write_atomically(self.folder.history, json.dumps(asdict(history), indent=2).encode())
            save_model(self._model(estimator, seen), self.folder.model)

    def _recipe(self) -> Recipe:
        settings = self.experiment.training.model_dump(include={f.name for f in fields(Recipe)})
        return Recipe(**settings, seed=self.experiment.seed)

    def _adapted_estimator(self, earlier: Model | None) -> Estimator:
        experiment = self.experiment
        torch.manual_seed(experiment.seed)
        estimator = new_estimator(experiment)
        instrument = build_instrument(experiment, self.store.tables)
        survey = Survey.of(instrument, estimator.priors, self._sky(earlier))
        sample = first_samples(
            self.store.split("train"), self._affordable(ADAPT_MAPS, ADAPT_VALUES)
        )
        estimator.adapt(survey, np.concatenate([chunk.maps for chunk in sample]))
        if earlier:
            _take_weights(estimator, earlier.estimator)
        torch.manual_seed(experiment.seed + worker_rank())  # each worker its own dropout
        return estimator

    def _sky(self, earlier: Model | None) -> Sky | None:
        """Imported maps have no sky model, unless they retrain a run that had the same one."""
        if not self.store.imported:
            return build_sky(self.experiment, self.store.tables)
        if earlier and not earlier.imported and earlier.experiment.sky == self.experiment.sky:
            return build_sky(earlier.experiment, earlier.tables)
        return None

    def _model(self, estimator: Estimator, seen_before: Array) -> Model:
        store = self.store
        sample = first_samples(store.split("train"), self._affordable(TYPICAL_MAPS, TYPICAL_VALUES))
        typicality = Typicality.fit((chunk.maps for chunk in sample), self.experiment.sky.fields)
        seen = np.union1d(seen_before, seen_skies.fingerprints(store, "train", "val"))
        tables = store.tables | {seen_skies.TABLE: seen}
        return Model(self.experiment, estimator, typicality, tables, store.imported)

    def _affordable(self, maps: int, values: int) -> int:
        per_map = self.experiment.channel_count * cell_count(self.experiment.sky.nside)
        return min(maps, max(8, values // per_map))


def _take_weights(estimator: Estimator, source: Estimator) -> None:
    """Only what was learned carries over: weighting and scaling belong to the new maps."""
    earlier = dict(source.named_parameters())
    shapes = {name: weight.shape for name, weight in estimator.named_parameters()}
    if shapes != {name: weight.shape for name, weight in earlier.items()}:
        raise InputError(
            "The network in training.init_from has other shapes than this one: use its model "
            "settings, fields, mask, priors and kind of loss, or start afresh."
        )
    estimator.load_state_dict(earlier, strict=False)


class _Reporter:
    """Tells the driver how far the first worker is, through a file that both see."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self.written_at = -np.inf

    def __call__(self, detail: str, fraction: float) -> None:
        if worker_rank() == 0 and (fraction == 1 or time.monotonic() - self.written_at > 1):
            state = json.dumps({"detail": detail, "fraction": fraction})
            write_atomically(self.folder.progress, state.encode(), durable=False)
            self.written_at = time.monotonic()
