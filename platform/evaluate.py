"""`cmbforge evaluate`: a run's network beside the classical estimators, on unseen maps."""

import json
from dataclasses import dataclass, replace

import numpy as np
from upath import UPath

from cmbforge.analysis import side_by_side as analysis
from cmbforge.analysis.scoring.classification import Classification, evaluate_classes
from cmbforge.platform.assembly import build_mask, build_simulator
from cmbforge.platform.experiment.loading import experiment_yaml, load_experiment
from cmbforge.platform.experiment.own_code import Allowed, require_allowed, simulation_classes
from cmbforge.platform.experiment.schema import EvaluationSettings, Experiment
from cmbforge.platform.folders import Location, locked, write_atomically
from cmbforge.platform.models import seen_skies
from cmbforge.platform.models.saved import Model, load_model
from cmbforge.platform.models.standing import (
    UNCHECKED,
    fault_of_old_store,
    judge,
    noise_map_counts,
    write_standing,
)
from cmbforge.platform.reports.page import render_report
from cmbforge.platform.runs.folder import TRAINED_SECTIONS, RunFolder
from cmbforge.platform.runtime.progress import progress
from cmbforge.platform.search.ledger import Ledger
from cmbforge.platform.store import Store, open_store
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise.library import divide


@dataclass(frozen=True)
class Result:
    evaluation: analysis.Evaluation | Classification
    folder: UPath
    """Where `metrics.json` and `report.html` are."""


def evaluate(
    run: Location,
    *,
    data: Location | None = None,
    overrides: tuple[str, ...] = (),
    allow: Allowed = (),
) -> Result:
    """Score a run on its own test maps, or on those of the store `data`.

    Another store's results go to a folder of their own within the run. `overrides` may change the
    `evaluation` section. `allow` names the classes of the user's own that may be imported, as
    `package.module:Name`.

    A score beyond the information limit is an error, as it means a leak. So are intervals that do
    not hold on the run's own test maps. After either, the model quotes no error bar.
    """
    folder = RunFolder.at(run)
    model = load_model(folder.path, allow=allow)
    experiment = load_experiment(folder.experiment, overrides)
    if changes := experiment.differences(model.experiment, TRAINED_SECTIONS):
        raise InputError(f"Only evaluation settings can change after training, not {changes[0]}.")
    with locked(folder.path):
        store = folder.store() if data is None else open_store(data)
        if not store.imported:
            require_allowed(simulation_classes(store.experiment), allow, f"The store {store.path}")
        _check_fit(model, store)
        if experiment.evaluation.seen_skies and not folder.store().record.has_response:
            raise InputError(
                "Only f_NL skies can be seen at new values: unset evaluation.seen_skies."
            )
        out, is_own = folder.path, folder.was_trained_on(store)
        if not is_own:
            seen_skies.require_unseen_test(store, model.tables)
            out = out / "evaluations" / f"{store.path.stem}-{store.identity[:8]}"
        evaluation = _compare(model, store, experiment.evaluation)
        if experiment.evaluation.seen_skies and isinstance(evaluation, analysis.Evaluation):
            train, estimator = folder.store().split("train"), model.estimator
            seen = analysis.on_seen_skies(train, estimator.priors, estimator.estimate)
            evaluation = replace(evaluation, seen=seen)
        miscalibration = _miscalibration(evaluation, model, store) if is_own else None
        fault = evaluation.leak or miscalibration
        if is_own:
            is_partial = not experiment.evaluation.classical or experiment.evaluation.subset
            if is_partial and model.has_failed:  # perhaps in a comparison that was now left out
                fault = fault or model.fault
            write_standing(folder.model, fault)
        metrics = evaluation.metrics() | {"miscalibration": miscalibration}
        write_atomically(out / "metrics.json", json.dumps(metrics, indent=2).encode())
        search = Ledger.read(folder)
        report = render_report(
            evaluation,
            title=folder.path.name,
            history=folder.read(folder.history, "epochs")["epochs"],
            experiment_yaml=experiment_yaml(experiment),
            notes=_notes(model, store),
            tables=[search.leaderboard()] if search else [],
            metrics=metrics,
        )
        write_atomically(out / "report.html", report.encode())
    if fault:
        raise InputError(f"{fault} See {out / 'report.html'}.")
    return Result(evaluation, out)


def check_intervals(run: RunFolder, store: Store, allow: Allowed) -> None:
    """Of an evaluation, only what a newly trained model needs before it may quote error bars."""
    model = load_model(run.path, allow=allow)
    if (fault := model.fault) == UNCHECKED:
        if model.has_posterior:
            fault = _miscalibration(_compare(model, store, None), model, store)
        else:
            fault = fault_of_old_store(store)
        write_standing(run.model, fault)
    if fault:
        raise InputError(fault)


def _miscalibration(
    evaluation: analysis.Evaluation | Classification, model: Model, store: Store
) -> str | None:
    if isinstance(evaluation, Classification):
        return fault_of_old_store(store)
    return judge(evaluation.scorecard("network"), store, model.estimator.estimate)


def _compare(
    model: Model, store: Store, settings: EvaluationSettings | None
) -> analysis.Evaluation | Classification:
    """With no settings, the network alone."""
    test = store.split("test")
    simulator = None
    if settings and not store.imported:
        simulator = build_simulator(store.experiment, store.tables)
    classes, priors = model.experiment.sky.traits.has_classes, model.estimator.priors
    # A sky with a response is moved to either side of the centre, and an image to two places.
    passes = 3 if store.record.has_response or (classes and simulator) else 1
    with progress("Evaluating", passes * sum(test.sizes)) as bar:

        def network(maps: Array) -> Array:
            bar.advance(len(maps))
            return model.estimator.estimate(maps)

        if classes:
            return evaluate_classes(test, priors, network, simulator)
        options = settings.model_dump(exclude={"seen_skies"}) if settings else {}
        return analysis.evaluate(test, priors, network, simulator, **options)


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
            "classes": sky.traits.has_classes,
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
    if changes := store.experiment.differences(model.experiment, ("sky", "instrument"), paths=True):
        notes.append(f"The test maps differ from the training maps in {', '.join(changes)}.")
    sizes = store.experiment.data.model_dump()
    for number, count in noise_map_counts(store).items():
        uses = [
            f"{share.stop - share.start} for {split}, each used "
            f"{sizes[split] / (share.stop - share.start):,.1f} times"
            for split, share in divide(count).items()
        ]
        notes.append(f"Noise maps of channel {number + 1}: {'; '.join(uses)}.")
    return notes
