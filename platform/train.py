"""`cmbforge train`: a network on a store's maps, in this process or under Ray Train."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import torch

from cmbforge.platform.evaluate import check_intervals
from cmbforge.platform.experiment.loading import ExperimentSource, load_experiment
from cmbforge.platform.experiment.own_code import own_classes, plugin_paths
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import Location, locked, remove_partial_files
from cmbforge.platform.runs.folder import RunFolder
from cmbforge.platform.runs.training_job import DIVERGED, TrainingJob, check_network
from cmbforge.platform.runtime.cores import local_cores
from cmbforge.platform.runtime.progress import Bar, following, note, progress
from cmbforge.platform.runtime.session import Session, ray_session
from cmbforge.platform.store import Store, open_store
from cmbforge.platform.store.changes import changes_since
from cmbforge.platform.summaries.finding import make_summaries
from cmbforge.simulations.errors import InputError
from cmbforge.training.threads import torch_threads

GPU_DRIVER = Path("/dev/nvidiactl")


def train(
    experiment: ExperimentSource,
    data: Location,
    out: Location,
    *,
    workers: int | None = None,
    address: str | None = None,
) -> RunFolder:
    """Train on the store `data`, into the folder `out`. Run again, it resumes.

    Args:
        experiment: A preset's name, an experiment file, a dict of settings, or an `Experiment`.
        data: A store of the experiment's sky and instrument.
        out: A folder or a bucket's URL.
        workers: How many of Ray Train's workers share each batch. By default one for each GPU,
            or else one with all the cores.
        address: The Ray cluster to join. By default RAY_ADDRESS, or else this machine.

    Returns:
        The run's folder. `evaluate` and `load_model` take its `path`.

    Raises:
        InputError: The store or `out` is of another experiment, or the network's intervals do
            not hold on the store's test maps.
    """
    experiment, run = load_experiment(experiment), RunFolder.at(out)
    store = open_store(data, allow=own_classes(experiment))
    experiment = with_data_of(store, experiment)
    check_network(experiment)
    with locked(run.path), ray_session(address, py_modules=plugin_paths(experiment), lazy=True):
        train_network(experiment, store, run, workers=workers)
        check_intervals(run, store, own_classes(experiment))
    return run


def train_network(
    experiment: Experiment,
    store: Store,
    run: RunFolder,
    *,
    workers: int | None,
) -> None:
    """Leave a model, still unchecked, in a run's folder that is locked."""
    run.begin(experiment, store)
    if run.trained:
        note(f"{run.path} is trained already.")
        return
    modules = plugin_paths(experiment)
    with ray_session(workers=workers, py_modules=modules, lazy=True):
        summaries = make_summaries(
            experiment, store, run.summaries, workers=workers, on_gpu=has_gpus()
        )
    job = TrainingJob(experiment, store, run, summaries=summaries)
    with (
        ray_session(workers=workers, py_modules=modules, lazy=True) as session,
        progress("Training", 100) as bar,
        following(run.progress, partial(_show, bar)),
    ):
        if needs_ray_train(session, workers, modules):
            from cmbforge.platform.runtime.train_workers import run_on_train_workers

            run_on_train_workers(job.run, run.path, workers=workers)
        else:
            cores = min(torch.get_num_threads(), local_cores())
            with torch_threads(cores), torch.random.fork_rng(devices=[]):  # the caller's own seed
                job.run(torch.device("cpu"))
    remove_partial_files(run.path)  # of a command or a worker that was killed
    run.checkpoint.unlink(missing_ok=True)
    if json.loads(run.history.read_bytes())["diverged"]:
        note(DIVERGED)


def with_data_of(store: Store, experiment: Experiment) -> Experiment:
    """The store decides how many maps there are. Sky and instrument must be the store's."""
    if changes := changes_since(store.record, experiment, ("sky", "instrument")):
        raise InputError(
            f"The experiment differs from that of {store.path} in {', '.join(changes)}: "
            "use the same settings and files as for the store, or make a new one."
        )
    return experiment.model_copy(update={"data": store.experiment.data})


def needs_ray_train(session: Session, workers: int | None, own_modules: list[Path]) -> bool:
    """One worker on this machine's CPUs gains nothing from it, and would wait for its start."""
    return session.is_given_ray or workers is not None or bool(own_modules) or has_gpus()


def has_gpus() -> bool:
    """A GPU that torch cannot use counts too, so that the user is told why it stands idle."""
    return torch.cuda.device_count() > 0 or GPU_DRIVER.exists()


def _show(bar: Bar, state: dict[str, Any]) -> None:
    bar.update(round(100 * state["fraction"]), detail=state["detail"])
