"""`cmbforge evaluate`: a run's network beside the classical estimators, on unseen maps."""

import json
from dataclasses import dataclass

import numpy as np
from upath import UPath

from cmbforge.analysis import evaluation as analysis
from cmbforge.platform import seen_skies
from cmbforge.platform.assembly import build_mask, build_simulator
from cmbforge.platform.experiment.loading import experiment_yaml, load_experiment
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import Location, locked, write_atomically
from cmbforge.platform.model import Model, load_model
from cmbforge.platform.progress import progress
from cmbforge.platform.report import render_report
from cmbforge.platform.runs import TRAINED_SECTIONS, RunFolder
from cmbforge.platform.store import Store, open_store
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise.library import divide


@dataclass(frozen=True)
class Result:
    evaluation: analysis.Evaluation
    folder: UPath
    """Where `metrics.json` and `report.html` are."""


def evaluate(
    run: Location, *, data: Location | None = None, overrides: tuple[str, ...] = ()
) -> Result:
    """Score a run on its own test maps, or on those of the store `data`.

    Another store's results go to a folder of their own within the run. `overrides` may change the
    `evaluation` section. A score beyond the information limit is an error, as it means a leak.
    """
    folder = RunFolder.at(run)
    model = load_model(folder.path)
    experiment = load_experiment(folder.experiment, overrides)
    if changes := experiment.differences(model.experiment, TRAINED_SECTIONS):
        raise InputError(f"Only evaluation settings can change after training, not {changes[0]}.")
    with locked(folder.path):
        store = folder.store() if data is None else open_store(data)
        _check_fit(model, store)
        out = folder.path
        if not folder.was_trained_on(store):
            seen_skies.require_unseen_test(store, model.tables[seen_skies.TABLE])
            out = out / "evaluations" / f"{store.path.stem}-{store.identity[:8]}"
        evaluation = _compare(model, store, experiment)
        write_atomically(out / "metrics.json", json.dumps(evaluation.metrics(), indent=2).encode())
        report = render_report(
            evaluation,
            title=folder.path.name,
            history=json.loads(folder.history.read_bytes())["epochs"],
            experiment_yaml=experiment_yaml(experiment),
            notes=_notes(model, store),
        )
        write_atomically(out / "report.html", report.encode())
    if evaluation.leak:
        raise InputError(evaluation.leak)
    return Result(evaluation, out)


def _compare(model: Model, store: Store, experiment: Experiment) -> analysis.Evaluation:
    test = store.split("test")
    simulator = None if store.imported else build_simulator(store.experiment, store.tables)
    passes = 1 if test.read(0).response is None else 3  # see `paired_scatter_over_slope`
    with progress("Evaluating", passes * sum(test.sizes)) as bar:

        def network(maps: Array) -> Array:
            bar.advance(len(maps))
            return model.estimator.estimate(maps)

        settings = experiment.evaluation.model_dump()
        return analysis.evaluate(test, model.estimator.priors, network, simulator, **settings)


def _check_fit(model: Model, store: Store) -> None:
    """Another store may differ in noise, beams or foregrounds, but not in what a map is."""

    def essentials(experiment: Experiment) -> dict[str, object]:
        sky = experiment.sky
        channels = len(experiment.instrument.all_channels)
        return {
            "nside": sky.nside,
            "fields": sky.fields,
            "channels": channels,
            "priors": sky.priors,
        }

    ours, theirs = essentials(model.experiment), essentials(store.experiment)
    for name in ours:
        if ours[name] != theirs[name]:
            raise InputError(
                f"{store.path} has {name} {theirs[name]} where the model has {ours[name]}: "
                "score the model on a store that agrees in this."
            )
    if not np.array_equal(store.mask, build_mask(model.experiment, model.tables)):
        raise InputError(f"{store.path} has another mask than the model: use the same one.")


def _notes(model: Model, store: Store) -> list[str]:
    notes = []
    if changes := store.experiment.differences(model.experiment, ("sky", "instrument")):
        notes.append(f"The test maps differ from the training maps in {', '.join(changes)}.")
    sizes = store.experiment.data.model_dump()
    for number, channel in enumerate(store.experiment.instrument.all_channels):
        if channel.noise.maps and not store.imported:
            uses = [
                f"{share.stop - share.start} for {split}, each used "
                f"{sizes[split] / (share.stop - share.start):,.1f} times"
                for split, share in divide(len(store.tables[f"noise/{number}"])).items()
            ]
            notes.append(f"Noise maps of channel {number + 1}: {'; '.join(uses)}.")
    return notes
