"""`cmbforge simulate`: an experiment's maps into a store."""

from dataclasses import dataclass, replace
from functools import partial

from cmbforge.platform.assembly import build_mask, build_simulator, input_digest
from cmbforge.platform.experiment.loading import ExperimentSource, load_experiment
from cmbforge.platform.experiment.own_code import own_classes, plugin_paths, require_allowed
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.folders import Location, as_path
from cmbforge.platform.runtime.mapping import map_work
from cmbforge.platform.runtime.progress import note
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.store import Store
from cmbforge.platform.store.changes import changes_since, file_digests
from cmbforge.platform.store.layout import SplitLayout
from cmbforge.platform.store.record import DATA_SECTIONS, Record
from cmbforge.platform.store.redrawing import Redrawn
from cmbforge.platform.store.source import Contents, Draw, drawing_seconds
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

    With `data.keep: summaries`, the store gets what the experiment's network reads of each map.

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
        write = _write_summaries if experiment.data.keep == "summaries" else write_store
        return replace(write(source, out, workers=workers), allow=own_classes(experiment))


def _write_summaries(source: _Simulation, out: Location, *, workers: int | None) -> Store:
    from cmbforge.platform.runtime.spreading import Spreader  # these bring in torch
    from cmbforge.platform.summaries.making import SummarySource
    from cmbforge.platform.summaries.stage import summary_key
    from cmbforge.training.threads import torch_threads

    experiment, begun = source.experiment, Record.read(as_path(out))
    if begun and not changes_since(
        begun, experiment, DATA_SECTIONS
    ):  # it goes on with the network that it began with
        if not begun.summaries:
            return write_store(source, out, workers=workers)
        require_allowed([begun.experiment.model.name], own_classes(experiment), f"The store {out}")
        experiment = experiment.model_copy(update={"model": begun.experiment.model})
    if (key := summary_key(experiment)) is None:
        note(f"This {experiment.model.name} network has no summaries, so the store keeps the maps.")
        return write_store(source, out, workers=workers)
    spread = Spreader(workers, bool(own_classes(experiment)), nside=experiment.sky.nside)
    with torch_threads(1):
        return write_store(SummarySource(experiment, key, source, spread), out, workers=workers)


@dataclass(frozen=True)
class _Simulation:
    experiment: Experiment
    inputs: str
    workers: int | None
    imported: bool = False

    def prepare(self, tables: dict[str, Array]) -> Contents:
        on_ray = partial(map_work, workers=self.workers)
        simulator = build_simulator(self.experiment, tables, map=on_ray)
        first = simulator.simulate(self.experiment.seed, "train", range(1))
        return Contents(first.response is not None, simulator.nuisances.names)

    @property
    def files(self) -> dict[str, str]:
        return file_digests(self.experiment)

    def core_seconds(self, tables: dict[str, Array], layout: SplitLayout) -> float:
        return drawing_seconds(layout) + self.experiment.sky.extra_seconds

    def mask(self, tables: dict[str, Array]) -> Array:
        return build_mask(self.experiment, tables)

    def open(self, tables: dict[str, Array]) -> Draw:
        maps = Redrawn(self.experiment, tables)
        assert maps.simulator  # built now, before threads share it
        return maps.draw
