"""`cmbforge tune`: search for the best network on a store, and leave it as `train` would."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cmbforge.platform.evaluate import Result, evaluate
from cmbforge.platform.experiment.loading import (
    ExperimentSource,
    experiment_yaml,
    load_experiment,
    validate_experiment,
)
from cmbforge.platform.experiment.own_code import own_classes, plugin_paths
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import Location, claim, locked, write_atomically
from cmbforge.platform.models.saved import copy_model
from cmbforge.platform.reports.score_tables import Table
from cmbforge.platform.runs.folder import TRAINED_SECTIONS, RunFolder
from cmbforge.platform.runs.training_job import TrainingJob, check_network
from cmbforge.platform.runtime.progress import note
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.tasks import require_shared
from cmbforge.platform.runtime.teams import Team, plan_trials
from cmbforge.platform.runtime.tuner import MILESTONES, Task, run_trials
from cmbforge.platform.search.ledger import Ledger, Trial
from cmbforge.platform.search.planner import Planner
from cmbforge.platform.search.space import SearchSpace
from cmbforge.platform.search.trial import TrialJob
from cmbforge.platform.store import Store, open_store
from cmbforge.platform.summaries.finding import make_summaries
from cmbforge.platform.summaries.stage import summary_key
from cmbforge.platform.train import with_data_of
from cmbforge.simulations.errors import InputError

BUDGET = ("search.trials", "search.minutes", "search.workers_per_trial")


@dataclass(frozen=True)
class Search:
    """The outcome of `tune`: every trial, best first, and the best one's experiment."""

    leaderboard: Table
    """A row for each trial."""
    best: Experiment
    """The settings of the best trial."""
    result: Result
    """Of the best trial alone, on the test maps."""

    def _repr_html_(self) -> str:
        return self.leaderboard._repr_html_() + self.result._repr_html_()

    def __repr__(self) -> str:
        return f"<Search: the best trial has {self.result!r}>"


def tune(
    experiment: ExperimentSource,
    data: Location,
    out: Location,
    *,
    trials: int | None = None,
    minutes: float | None = None,
    workers: int | None = None,
    address: str | None = None,
) -> Search:
    """Search on the store `data`, for so many `trials` or `minutes`, or as `search` says.

    Run again, it continues, also to a larger budget.

    Args:
        experiment: A preset's name, an experiment file, a dict of settings, or an `Experiment`.
        data: A store of the experiment's sky and instrument.
        out: A folder or a bucket's URL. It ends as a run of the best trial.
        trials: How many networks to try. By default 20, if there is no limit in time.
        minutes: The time for the whole search.
        workers: The most that all trials have between them at one time. By default one for each
            GPU, or else for each core.
        address: The Ray cluster to join. By default RAY_ADDRESS, or else a private Ray.

    Returns:
        The leaderboard, and the best trial's experiment and scores.

    Raises:
        InputError: The search has a mistake, `out` holds another one, or no trial finishes.
    """
    budget = {"search.trials": trials, "search.minutes": minutes}
    limits = {key: value for key, value in budget.items() if value is not None}
    experiment = load_experiment(experiment, limits)
    store = open_store(data, allow=own_classes(experiment))
    space = SearchSpace.of(with_data_of(store, experiment))
    modules: set[Path] = set()
    classes: set[str] = set()
    for corner in space.corners():
        check_network(corner)
        modules |= set(plugin_paths(corner))
        classes |= set(own_classes(corner))
    run = RunFolder.at(out)
    with locked(run.path), ray_session(address, py_modules=modules, lazy=True):
        ledger = _ledger(run, space.base, store)
        if any(set(own_classes(space.experiment(t.point))) - classes for t in ledger.trials):
            raise InputError(
                f"{run.ledger} names a class that this search does not: give another --out."
            )
        planner = Planner(space, ledger, _announce)
        if planner.has_work:
            with ray_session(workers=workers):
                _search(planner, store, workers, sorted(modules))
        best = _keep_the_best(ledger, store)
        return Search(ledger.leaderboard(), best, evaluate(run.path, allow=classes))


def _ledger(run: RunFolder, experiment: Experiment, store: Store) -> Ledger:
    claim(run.path, allow=[run.own_store.name])
    ledger = Ledger.read(run)
    if ledger is None and run.started:
        raise InputError(f"{run.path} holds a run that is no search: give another --out.")
    if ledger is None or all(trial.status == "failed" for trial in ledger.trials):
        for checkpoint in run.path.glob(f"trials/*/{run.checkpoint.name}"):
            checkpoint.unlink()
        return Ledger(run, experiment.resolved(), store.identity)
    before = validate_experiment(ledger.experiment)
    changes = experiment.differences(before, (*TRAINED_SECTIONS, "search"))
    if changes := [change for change in changes if not change.startswith(BUDGET)]:
        raise InputError(
            f"{run.path} holds a search that differs in {', '.join(changes)}: give another --out."
        )
    if ledger.store != store.identity:
        raise InputError(
            f"{run.path} searched on other maps than {store.path}: give another --out."
        )
    return ledger


def _search(planner: Planner, store: Store, workers: int | None, modules: list[Path]) -> None:
    ledger = planner.ledger
    require_shared(ledger.run.path)
    team, at_once = plan_trials(planner.space.base.search.workers_per_trial, workers)
    earlier = [trial.milestones for trial in ledger.trials if trial.status != "running"]
    first = planner.space.experiment(planner.space.first)
    shared = make_summaries(
        first, store, ledger.run.summaries, workers=workers, on_gpu=team.use_gpu
    )
    tasks = partial(_next_task, planner, replace(store), shared and replace(shared), team, modules)
    run_trials(tasks, team, at_once, earlier, ledger.run.path)


def _next_task(
    planner: Planner, store: Store, shared: Store | None, team: Team, modules: list[Path]
) -> Task | None:
    if (trial := planner.start()) is None:
        return None
    limit = {"training.minutes": trial.minutes} if trial.minutes else {}
    experiment = planner.space.experiment(limit | trial.point)
    folder = planner.ledger.folder(trial)
    folder.begin(experiment, store)
    key = shared and shared.record.summaries and shared.record.summaries["key"]
    summaries = shared if summary_key(experiment) == key else None
    job = TrainingJob(experiment, store, folder, MILESTONES, summaries)
    return Task(TrialJob(job, team, modules), partial(planner.record, trial), folder.path)


def _announce(trial: Trial) -> None:
    state = trial.status if trial.status != "running" else f"milestone {len(trial.milestones)}"
    outcome = trial.failure or f"validation error {trial.error:.3g} after {trial.seconds:.0f} s"
    note(f"Trial {trial.number} ({trial.point['model.name']}), {state}: {outcome}")


def _keep_the_best(ledger: Ledger, store: Store) -> Experiment:
    best, run = ledger.ranked[0], ledger.run
    if best.status != "finished":
        failure = next((trial.failure for trial in ledger.trials if trial.failure), "")
        raise InputError(f"No trial finished, so change the search or its budget. {failure}")
    for trial in ledger.trials:
        ledger.folder(trial).checkpoint.unlink(missing_ok=True)
        ledger.folder(trial).progress.unlink(missing_ok=True)
    source = ledger.folder(best)
    if ledger.winner != best.number or not run.trained:
        copy_model(source.model, run.model)
        write_atomically(run.history, source.history.read_bytes())
        write_atomically(run.path / "best.yaml", experiment_yaml(source.experiment).encode())
        ledger.winner = best.number
    run.record(source.experiment, store)
    ledger.write()
    return source.experiment
