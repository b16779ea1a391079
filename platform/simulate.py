"""`cmbforge simulate`: an experiment's maps into a store."""

from dataclasses import dataclass
from functools import partial

from cmbforge.platform.assembly import build_mask, build_simulator, input_digest
from cmbforge.platform.experiment.loading import ExperimentSource, load_experiment
from cmbforge.platform.experiment.own_code import plugin_paths
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import Location
from cmbforge.platform.runtime.mapping import map_work
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.store import Store
from cmbforge.platform.store.source import Draw
from cmbforge.platform.store.writing import write_store
from cmbforge.simulations.conventions import Array


def simulate(
    experiment: ExperimentSource,
    out: Location,
    *,
    workers: int | None = None,
    address: str | None = None,
) -> Store:
    """Simulate an experiment's maps into a store. Run again, it makes what is missing or damaged.

    Args:
        experiment: A preset's name, an experiment file, a dict of settings, or an `Experiment`.
        out: A folder or a bucket's URL.
        workers: How many tasks run at a time. By default, one for each core. The maps do not
            depend on it.
        address: The Ray cluster to join. By default RAY_ADDRESS, or else this machine.

    Returns:
        The complete store.

    Raises:
        InputError: If the experiment has a mistake, `out` holds another one, or the disk is too
            small.
    """
    experiment = load_experiment(experiment)
    source = _Simulation(experiment, input_digest(experiment), workers)
    with ray_session(address, workers=workers, py_modules=plugin_paths(experiment), lazy=True):
        return write_store(source, out, workers=workers)


@dataclass(frozen=True)
class _Simulation:
    experiment: Experiment
    inputs: str
    workers: int | None
    imported: bool = False

    def prepare(self, tables: dict[str, Array]) -> tuple[bool, list[str]]:
        on_ray = partial(map_work, workers=self.workers)
        simulator = build_simulator(self.experiment, tables, map=on_ray)
        first = simulator.simulate(self.experiment.seed, "train", range(1))
        return first.response is not None, simulator.nuisances.names

    def mask(self, tables: dict[str, Array]) -> Array:
        return build_mask(self.experiment, tables)

    def open(self, tables: dict[str, Array]) -> Draw:
        simulator = build_simulator(self.experiment, tables)
        seed, sizes = self.experiment.seed, self.experiment.data
        first_sky = {"train": 0, "val": sizes.train, "test": sizes.train + sizes.val}
        return lambda split, samples: simulator.simulate(seed, split, samples, first_sky[split])
