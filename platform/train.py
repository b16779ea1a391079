"""`cmbforge train`: a network on a store's maps, under Ray Train."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from cmbforge.platform.evaluate import check_intervals
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.experiment.own_code import own_classes, plugin_paths
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import Location, locked, peek
from cmbforge.platform.runs.folder import RunFolder
from cmbforge.platform.runs.training_job import TrainingJob, check_network
from cmbforge.platform.runtime.progress import Bar, note, progress
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.train_workers import run_on_train_workers
from cmbforge.platform.store import Store, open_store
from cmbforge.platform.store.changes import changes_since
from cmbforge.simulations.errors import InputError


def train(
    experiment: str | Path | Experiment,
    data: Location,
    out: Location,
    *,
    workers: int | None = None,
    address: str | None = None,
) -> RunFolder:
    """Train on the store `data`, into the folder `out`. Run again, it resumes.

    It is an error if the network's intervals then do not hold on the store's test maps.
    """
    store, run = open_store(data), RunFolder.at(out)
    experiment = with_data_of(store, load_experiment(experiment))
    check_network(experiment)
    with locked(run.path):
        train_network(experiment, store, run, workers=workers, address=address)
        check_intervals(run, store, own_classes(experiment))
    return run


def train_network(
    experiment: Experiment,
    store: Store,
    run: RunFolder,
    *,
    workers: int | None,
    address: str | None = None,
) -> None:
    """Leave a model, still unchecked, in a run's folder that is locked."""
    run.begin(experiment, store)
    if run.trained:
        note(f"{run.path} is trained already.")
        return
    job = TrainingJob(experiment, store, run)
    with (
        ray_session(address, workers=workers, py_modules=plugin_paths(experiment)),
        _following(run) as bar,
    ):
        poll = partial(_show_progress, run, bar)
        run_on_train_workers(TrainingJob.run, job, workers=workers, storage=run.path, poll=poll)
    run.checkpoint.unlink(missing_ok=True)
    if json.loads(run.history.read_bytes())["diverged"]:
        note("Training diverged and kept its best epoch: a lower learning rate may do better.")


def with_data_of(store: Store, experiment: Experiment) -> Experiment:
    """The store decides how many maps there are. Sky and instrument must be the store's."""
    if changes := changes_since(store.record, experiment, ("sky", "instrument")):
        raise InputError(
            f"The experiment differs from that of {store.path} in {', '.join(changes)}: "
            "use the same settings and files as for the store, or make a new one."
        )
    return experiment.model_copy(update={"data": store.experiment.data})


@contextmanager
def _following(run: RunFolder) -> Iterator[Bar]:
    run.progress.unlink(missing_ok=True)
    try:
        with progress("Training", 100) as bar:
            yield bar
    finally:
        run.progress.unlink(missing_ok=True)


def _show_progress(run: RunFolder, bar: Bar) -> None:
    if state := peek(run.progress):
        bar.update(round(100 * state["fraction"]), detail=state["detail"])
