"""From a user's maps to a network's input: the one path of `predict` and `Model.posterior`."""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from cmbforge.platform.assembly import build_preparation, observed_target
from cmbforge.platform.assembly.observed import NamedSkies, read_skies
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.files.map_sources import MapSources
from cmbforge.platform.models.channel_inspector import AnyInspector
from cmbforge.platform.models.regulariser import Regulariser
from cmbforge.platform.parts.tables import Tables
from cmbforge.simulations.conventions import Array


@dataclass(frozen=True)
class InspectedSkies:
    """Skies that are ready for the network."""

    sources: list[str]
    maps: Array
    """`(sample, fill, channel × field, cell)`."""
    weighted: Tensor | None
    """`Inspector.for_network` of each sky's first fill."""
    objections: list[str | None]
    """For each sky, a sentence on how it is unlike the training maps, if it is."""


class SkyReader:
    """Reads skies as one model takes them."""

    def __init__(
        self, experiment: Experiment, tables: Tables, inspector: AnyInspector, *, imported: bool
    ) -> None:
        self._experiment, self._inspector = experiment, inspector
        self._target = observed_target(experiment, tables, imported=imported)
        self._preparation = build_preparation(experiment, tables)
        self._regularise = Regulariser.of(inspector, self._preparation, experiment.channel_count)

    def read(self, sources: MapSources, options: MapOptions) -> Iterator[NamedSkies]:
        """Batches, treated as the training maps were but for their regularising noise."""
        for names, maps in read_skies(sources, self._experiment, self._target, options):
            projected = self._preparation.project(maps.reshape(-1, *maps.shape[2:]))
            yield names, projected.reshape(maps.shape)

    def inspect(self, batch: NamedSkies) -> InspectedSkies:
        """Add that noise to a batch, in place, and compare it with the training maps."""
        sources, maps = batch
        weighted = self._inspector.for_network(maps[:, 0])
        if self._regularise:
            weighted = self._regularise(maps, weighted)
        reasons = self._inspector.objections(maps[:, 0], weighted)
        objections = [
            f"{source} is unlike the training maps: {reason}." if reason else None
            for source, reason in zip(sources, reasons, strict=True)
        ]
        return InspectedSkies(sources, maps, weighted, objections)
