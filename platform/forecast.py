"""`cmbforge forecast`: what an experiment can measure and what it needs, with no map simulated."""

from dataclasses import dataclass

from torch import nn

from cmbforge.analysis.classical import fisher_bound
from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import ExperimentSource, load_experiment
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.parts.own_classes import find_class
from cmbforge.platform.reports.score_tables import Table
from cmbforge.platform.store import store_bytes
from cmbforge.simulations.conventions import cell_count
from cmbforge.training.networks import NETWORKS, KnowsMemory

LIBRARY_BYTES = 1_000_000_000  # Python, torch and Ray in one process, with the chunks in flight
COPIES_OF_A_BATCH = 100  # the activations of a 32-filter pixel network, and their gradients


@dataclass(frozen=True)
class Forecast:
    """What an experiment can measure, and the disk and memory that it needs, in bytes."""

    fisher_sigma: dict[str, float | None]
    """At the centre of the prior. None where the maps do not constrain a parameter, or no figure
    can be given."""
    fisher_method: str | None
    """How the bound was computed."""
    disk_bytes: int
    """The size of the store."""
    memory_bytes: int
    """A rough figure for one training worker. It does not grow with the number of maps."""
    withheld: str | None = None
    """Why there is no figure, for a sky that usually has one."""

    def _repr_html_(self) -> str:
        rows = [[name, f"{s:.4g}" if s else "no bound"] for name, s in self.fisher_sigma.items()]
        return Table(["parameter", "Fisher σ"], rows).html(
            "At the centre of the prior",
            f"Method: {self.fisher_method}." if self.fisher_method else "",
            f"There is no Fisher bound, as {self.withheld}." if self.withheld else "",
            f"Disk: {self.disk_bytes / 1e9:,.2f} GB. "
            f"Memory: roughly {self.memory_bytes / 1e9:,.1f} GB for each training worker.",
        )


def forecast(experiment: ExperimentSource) -> Forecast:
    """Give the information limit, and the disk and memory needed. It simulates no map.

    Args:
        experiment: A preset's name, an experiment file, a dict of settings, or an `Experiment`.

    Returns:
        Each parameter's Fisher σ at the centre of the prior, in its own unit, and sizes in bytes.

    Raises:
        InputError: If the experiment or one of its files has a mistake.
    """
    experiment = load_experiment(experiment)
    bound = fisher_bound(build_simulator(experiment), multipoles=experiment.multipoles)
    sigma: dict[str, float | None] = dict.fromkeys(experiment.sky.priors)
    sizes = store_bytes(experiment), _memory(experiment)
    if bound is None or not bound.has_figure:
        return Forecast(sigma, None, *sizes, withheld=bound.method if bound else None)
    sigma |= {name: value for name, value in bound.sigma.items() if value < float("inf")}
    return Forecast(sigma, bound.method, *sizes)


def _memory(experiment: Experiment) -> int:
    sky, network = experiment.sky, find_class(NETWORKS, experiment.model.name, nn.Module)
    if isinstance(network, KnowsMemory):
        return LIBRARY_BYTES + network.training_bytes(sky.nside, sky.fields)
    batch = 4 * experiment.training.batch_size * cell_count(sky.nside)
    return LIBRARY_BYTES + COPIES_OF_A_BATCH * batch
