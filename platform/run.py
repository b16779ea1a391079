"""`cmbforge run`: simulate, train and evaluate."""

from cmbforge.platform.evaluate import Result, evaluate
from cmbforge.platform.experiment.loading import ExperimentSource, load_experiment
from cmbforge.platform.experiment.own_code import own_classes, plugin_paths
from cmbforge.platform.folders import Location, locked
from cmbforge.platform.runs.folder import RunFolder
from cmbforge.platform.runs.training_job import check_network
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.simulate import simulate
from cmbforge.platform.train import train_network


def run(
    experiment: ExperimentSource,
    out: Location,
    *,
    workers: int | None = None,
    address: str | None = None,
) -> Result:
    """From nothing to a report in the folder `out`. Run again, it continues where it stopped.

    Args:
        experiment: A preset's name, an experiment file, a dict of settings, or an `Experiment`.
        out: A folder or a bucket's URL, for the maps, the model and the report.
        workers: How many of Ray's workers simulate, train and evaluate. By default all cores or
            GPUs work.
        address: The Ray cluster to join. By default RAY_ADDRESS, or else this machine.

    Returns:
        The verdict and the scores on the test maps, as `evaluate` gives them.

    Raises:
        InputError: The experiment has a mistake, or `out` holds another one.
    """
    experiment = load_experiment(experiment)
    check_network(experiment)
    folder = RunFolder.at(out)
    with locked(folder.path):
        folder.admit(experiment)
        with ray_session(address, workers=workers, py_modules=plugin_paths(experiment), lazy=True):
            store = simulate(experiment, folder.own_store, workers=workers)
            train_network(experiment, store, folder, workers=workers)
            return evaluate(folder.path, allow=own_classes(experiment), workers=workers)
