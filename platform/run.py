"""`cmbforge run`: simulate, train and evaluate."""

from pathlib import Path

from cmbforge.platform.evaluate import Result, evaluate
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.experiment.own_code import own_classes, plugin_paths
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import Location, locked
from cmbforge.platform.runs.folder import RunFolder
from cmbforge.platform.runs.training_job import check_network
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.simulate import simulate
from cmbforge.platform.train import train_network


def run(
    experiment: str | Path | Experiment,
    out: Location,
    *,
    workers: int | None = None,
    address: str | None = None,
) -> Result:
    """From nothing to a report in the folder `out`. Run again, it continues where it stopped."""
    experiment = load_experiment(experiment)
    check_network(experiment)
    folder = RunFolder.at(out)
    with locked(folder.path):
        folder.admit(experiment)
        with ray_session(address, workers=workers, py_modules=plugin_paths(experiment), lazy=True):
            store = simulate(experiment, folder.own_store, workers=workers)
            train_network(experiment, store, folder, workers=workers)
        return evaluate(folder.path, allow=own_classes(experiment))
