"""`cmbforge evaluate`: a run's network beside the classical estimators, on unseen maps."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from upath import UPath

from cmbforge.analysis import side_by_side
from cmbforge.analysis.classical import Memo
from cmbforge.analysis.scoring.classification import Classification, Placeable, evaluate_classes
from cmbforge.analysis.scoring.comparison import Evaluation
from cmbforge.platform.assembly import build_mask, build_simulator
from cmbforge.platform.experiment.loading import experiment_yaml, load_experiment
from cmbforge.platform.experiment.overrides import Overrides
from cmbforge.platform.experiment.own_code import (
    Allowed,
    model_classes,
    module_paths,
    require_allowed,
    require_estimators,
    simulation_classes,
)
from cmbforge.platform.experiment.schema import EvaluationSettings, Experiment
from cmbforge.platform.folders import Location, locked, write_atomically
from cmbforge.platform.models import seen_skies
from cmbforge.platform.models.memo import sealed, unsealed, write_memo
from cmbforge.platform.models.portable import PortableNetwork
from cmbforge.platform.models.standing import (
    UNCHECKED,
    fault_of_old_store,
    judge,
    noise_map_counts,
    write_standing,
)
from cmbforge.platform.models.trained import Model, load_model
from cmbforge.platform.reports.advice import advice
from cmbforge.platform.reports.class_view import ClassView
from cmbforge.platform.reports.page import render_report
from cmbforge.platform.reports.parameter_view import ParameterView
from cmbforge.platform.reports.score_tables import Metrics, Table, remarks
from cmbforge.platform.reports.views import OutcomeView
from cmbforge.platform.runs.folder import TRAINED_SECTIONS, RunFolder
from cmbforge.platform.runtime.progress import progress
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.spreading import Spreader
from cmbforge.platform.search.ledger import Ledger
from cmbforge.platform.store import Store, open_store
from cmbforge.platform.summaries.finding import find_summaries
from cmbforge.simulations import parts
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise.library import divide
from cmbforge.simulations.samples import Chunks
from cmbforge.simulations.threads import Spread, serially


@dataclass(frozen=True, repr=False)
class Result:
    """What `evaluate` found. A notebook shows its verdict and its table."""

    evaluation: Evaluation | Classification
    """Every estimator's answer for each test map, from which the scores come."""
    folder: UPath
    """Where `metrics.json` and `report.html` are."""
    metrics: Metrics
    """The contents of `metrics.json`, as in `metrics["estimators"]["network"]["tau"]["rmse"]`."""
    table: Table
    """The main scores, as the command prints them."""

    @property
    def verdict(self) -> str:
        """How near the network comes to the limit, and how its intervals cover, as a sentence."""
        return str(self.metrics["verdict"])

    @property
    def report(self) -> UPath:
        """The path of `report.html`."""
        return self.folder / "report.html"

    def _repr_html_(self) -> str:
        return self.table.html(self.verdict, *remarks(self.metrics), f"Report: {self.report}")

    def __repr__(self) -> str:
        return f"<Result: {self.verdict}. Report: {self.report}>"


def evaluate(
    run: Location,
    *,
    data: Location | None = None,
    overrides: Overrides | None = None,
    allow: Allowed = (),
    workers: int | None = None,
    address: str | None = None,
) -> Result:
    """Score a run on its own test maps, or on those of the store `data`.

    The network runs on this machine's GPU, if torch has one that works.

    Args:
        run: The folder of a trained run.
        data: Another store, whose results go to a folder of their own within the run.
        overrides: Changes to the `evaluation` section, as `{"evaluation.subset": 200}`.
        allow: The classes of the user's own that may be imported, as `package.module:Name`.
        workers: How many tasks run at a time, by default one for each core. The scores do not
            depend on it.
        address: The Ray cluster to join. By default RAY_ADDRESS, or else this machine. An
            evaluation that takes seconds uses no Ray.

    Returns:
        The verdict and the scores, which are also written to `metrics.json` and `report.html`.

    Raises:
        InputError: If the store does not fit the model. Also for a score beyond the information
            limit, which means a leak, and for intervals that do not hold on the run's own test
            maps. After either of these the report is written, and the model quotes no error bar.
    """
    folder = RunFolder.at(run)
    model = load_model(folder.path, allow=allow, device="auto")
    experiment = load_experiment(folder.experiment, overrides)
    if changes := experiment.differences(model.experiment, TRAINED_SECTIONS):
        raise InputError(f"Only evaluation settings can change after training, not {changes[0]}.")
    if experiment.evaluation.classical:
        # Those that `overrides` adds are the user's own choice.
        stored = load_experiment(folder.experiment).evaluation.estimators
        named = [name for name in experiment.evaluation.estimators if name in stored]
        require_estimators(named, allow, f"The run {folder.path}")
    with locked(folder.path):
        store = folder.store(allow) if data is None else open_store(data, allow=allow)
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
        seen = folder.store(allow).split("train") if experiment.evaluation.seen_skies else None
        memo = unsealed(model.memo, model.experiment, model.tables) if is_own else {}
        summaries = _summaries(model, store, folder)
        with _spreading(model, store, experiment.evaluation, workers, address) as spread:
            view = _compare(model, store, summaries, experiment.evaluation, spread, memo, seen)
        evaluation = view.evaluation
        miscalibration = _miscalibration(evaluation, model, store) if is_own else None
        fault = evaluation.leak or miscalibration
        if is_own:
            is_partial = not experiment.evaluation.classical or experiment.evaluation.subset
            if is_partial and model.has_failed:  # perhaps in a comparison that was now left out
                fault = fault or model.fault
            write_standing(folder.model, fault)
            write_memo(folder.model, sealed(memo, model.experiment, model.tables))
        history = folder.read(folder.history, "epochs")["epochs"]
        metrics = evaluation.metrics() | {"miscalibration": miscalibration}
        if isinstance(evaluation, Evaluation):
            trained = model.experiment, model.estimator.network, history
            metrics["advice"] = advice(evaluation, *trained) if is_own else None
        write_atomically(out / "metrics.json", json.dumps(metrics, indent=2).encode())
        search = Ledger.read(folder)
        report = render_report(
            view,
            title=folder.path.name,
            history=history,
            experiment_yaml=experiment_yaml(experiment),
            notes=_notes(model, store),
            tables=[search.leaderboard()] if search else [],
            metrics=metrics,
        )
        write_atomically(out / "report.html", report.encode())
    if fault:
        raise InputError(f"{fault} See {out / 'report.html'}.")
    return Result(evaluation, out, metrics, view.brief_table(metrics))


def check_intervals(run: RunFolder, store: Store, allow: Allowed) -> None:
    """Of an evaluation, only what a newly trained model needs before it may quote error bars."""
    model = load_model(run.path, allow=allow, device="auto")
    if (fault := model.fault) == UNCHECKED:
        if model.has_posterior:
            with _spreading(model, store, None) as spread:
                view = _compare(model, store, _summaries(model, store, run), None, spread, {})
            fault = _miscalibration(view.evaluation, model, store)
        else:
            fault = fault_of_old_store(store)
        write_standing(run.model, fault)
    if fault:
        raise InputError(fault)


def _summaries(model: Model, store: Store, run: RunFolder) -> Chunks | None:
    """Of the test maps, if they are stored and are of the very skies that `split` gives."""
    found = find_summaries(model.experiment, model.estimator, store, run.summaries)
    return found.stored("test") if found and store.redraws_faithfully() else None


def _miscalibration(
    evaluation: Evaluation | Classification, model: Model, store: Store
) -> str | None:
    if (fault := fault_of_old_store(store)) or (intervals := evaluation.intervals) is None:
        return fault
    return judge(intervals, store, model.estimator.estimate)


@contextmanager
def _spreading(
    model: Model,
    store: Store,
    settings: EvaluationSettings | None,
    workers: int | None = None,
    address: str | None = None,
) -> Iterator[Spread]:
    """One session for all of `_compare`, with just those of the user's classes that it imports."""
    classes = model_classes(model.experiment)
    if (settings or store.record.summaries) and not store.imported:
        classes += simulation_classes(store.experiment)
    if settings and settings.classical:
        classes += [name for name in settings.estimators if parts.is_own(name)]
    modules = module_paths(classes)
    with ray_session(address, workers=workers, py_modules=modules, lazy=True):
        if classes and not modules:  # a notebook's, which no worker can import
            yield serially
        else:
            check = replace(store).require_visible  # of a copy without the tables
            yield Spreader(workers, bool(classes), check, store.experiment.sky.nside)


def _compare(
    model: Model,
    store: Store,
    summaries: Chunks | None,
    settings: EvaluationSettings | None,
    spread: Spread,
    memo: Memo,
    seen: Chunks | None = None,
) -> OutcomeView:
    """With no settings, the network alone. `seen` has training skies to score it on as well."""
    test = store.split("test")
    simulator = None
    if settings and not store.imported:
        simulator = build_simulator(store.experiment, store.tables)
    classes, priors = model.traits.has_classes, model.estimator.priors
    is_placeable = simulator is not None and isinstance(simulator.sky, Placeable)
    passes = 3 if is_placeable else 1  # an image is moved to two more places
    with progress("Evaluating", passes * sum(test.sizes)) as bar:

        def network(maps: Array) -> Array:
            bar.advance(len(maps))
            return model.estimator.estimate(maps)

        if classes:
            return ClassView(evaluate_classes(test, priors, network, simulator))
        options = settings.model_dump(exclude={"seen_skies"}) if settings else {}
        evaluation = side_by_side.evaluate(
            test,
            priors,
            PortableNetwork(model.estimator, reads_summaries=summaries is not None),
            simulator,
            nuisances=store.nuisances,
            inputs=summaries,
            multipoles=model.experiment.multipoles,
            spread=spread,
            memo=memo,
            on_progress=lambda done, total: bar.update(done, total=total),
            **options,
        )
    if seen is not None:
        scores = side_by_side.on_seen_skies(seen, priors, model.estimator.estimate)
        evaluation = replace(evaluation, seen=scores)
    return ParameterView(evaluation)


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
    if not store.redraws_faithfully():
        notes.append("The sky's code has changed since the store was made, so these are new skies.")
    sizes = store.experiment.data.model_dump()
    for number, count in noise_map_counts(store).items():
        uses = [
            f"{share.stop - share.start} for {split}, each used "
            f"{sizes[split] / (share.stop - share.start):,.1f} times"
            for split, share in divide(count).items()
        ]
        notes.append(f"Noise maps of channel {number + 1}: {'; '.join(uses)}.")
    return notes
