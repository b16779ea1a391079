"""`cmbforge forecast`: what an experiment can measure and what it needs, with no map simulated."""

import time
from dataclasses import dataclass

from torch import nn

from cmbforge.analysis.classical import fisher_bound
from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import ExperimentSource, load_experiment
from cmbforge.platform.experiment.own_code import own_classes, plugin_paths
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.parts.own_classes import find_class
from cmbforge.platform.reports.score_tables import Table
from cmbforge.platform.runs.outlook import Outlook
from cmbforge.platform.runs.training_job import check_network
from cmbforge.platform.runtime.mapping import map_work
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.spreading import Spreader
from cmbforge.simulations.conventions import cell_count
from cmbforge.training.networks import NETWORKS, KnowsMemory

LIBRARY_BYTES = 1_000_000_000  # Python, torch and Ray in one process, with the chunks in flight
COPIES_OF_A_BATCH = 100  # the activations of a 32-filter pixel network, and their gradients


@dataclass(frozen=True)
class Forecast:
    """What an experiment can measure, and the disk, the memory and the time that it needs."""

    fisher_sigma: dict[str, float | None]
    """At the centre of the prior. None where the maps do not constrain a parameter, or no figure
    can be given."""
    fisher_method: str | None
    """How the bound was computed."""
    disk_bytes: int
    """The size of the store."""
    memory_bytes: int
    """A rough figure for one worker. It does not grow with the number of maps."""
    withheld: str | None = None
    """Why there is no figure, for a sky that usually has one."""
    seconds: float = 0.0
    """What `run` would take on this machine's CPUs, within about a factor of two."""
    map_bytes: int = 0
    """The size of a store of the maps themselves."""

    @property
    def needs(self) -> list[str]:
        """The disk, the memory and the time, each as a line of text."""
        disk = f"Disk: {self.disk_bytes / 1e9:,.2f} GB"
        if self.disk_bytes != self.map_bytes:
            disk += f" of summaries, for {self.map_bytes / 1e9:,.2f} GB of maps"
        minutes = float(f"{self.seconds / 60:.2g}")
        duration = f"{minutes:g} minutes" if minutes < 120 else f"{minutes / 60:,.0f} hours"
        return [
            disk,
            f"Memory: roughly {self.memory_bytes / 1e9:,.1f} GB for each worker",
            f"Time: roughly {duration} on this machine's CPUs",
        ]

    def _repr_html_(self) -> str:
        rows = [[name, f"{s:.4g}" if s else "no bound"] for name, s in self.fisher_sigma.items()]
        return Table(["parameter", "Fisher σ"], rows).html(
            "At the centre of the prior",
            f"Method: {self.fisher_method}." if self.fisher_method else "",
            f"There is no Fisher bound, as {self.withheld}." if self.withheld else "",
            *(f"{line}." for line in self.needs),
        )


def forecast(experiment: ExperimentSource) -> Forecast:
    """Give the information limit, and the disk, memory and time needed. It simulates no map.

    Args:
        experiment: A preset's name, an experiment file, a dict of settings, or an `Experiment`.

    Returns:
        Each parameter's Fisher σ at the centre of the prior, in its own unit, and the needs.

    Raises:
        InputError: If the experiment or one of its files has a mistake.
    """
    experiment = load_experiment(experiment)
    check_network(experiment)
    with ray_session(py_modules=plugin_paths(experiment), lazy=True):
        simulator = build_simulator(experiment, map=map_work)
        started, spread = (
            time.perf_counter(),
            Spreader(None, bool(own_classes(experiment)), nside=experiment.sky.nside),
        )
        bound = fisher_bound(simulator, multipoles=experiment.multipoles, spread=spread)
    outlook = Outlook(experiment, simulator)
    seconds = outlook.seconds(time.perf_counter() - started)
    sigma: dict[str, float | None] = dict.fromkeys(experiment.sky.priors)
    method, withheld = None, bound.method if bound else None
    if bound and bound.has_figure:
        sigma |= {name: value for name, value in bound.sigma.items() if value < float("inf")}
        method, withheld = bound.method, None
    sizes = outlook.disk_bytes, _memory(experiment)
    return Forecast(sigma, method, *sizes, withheld, seconds, outlook.map_bytes)


def _memory(experiment: Experiment) -> int:
    sky, network = experiment.sky, find_class(NETWORKS, experiment.model.name, nn.Module)
    if isinstance(network, KnowsMemory):
        return LIBRARY_BYTES + network.training_bytes(sky.nside, sky.fields)
    batch = 4 * experiment.training.batch_size * cell_count(sky.nside)
    return LIBRARY_BYTES + COPIES_OF_A_BATCH * batch
