"""The skies in a user's files, as a model takes them."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.conform import MapTarget, conform
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.files.maps import count_maps, read_map_batches
from cmbforge.simulations.conventions import Array

Batch = tuple[list[str], Array]
"""Maps `(sample, channel × field, cell)`, after the name of each."""


def read_skies(
    paths: Iterable[str | Path], experiment: Experiment, target: MapTarget, options: MapOptions
) -> Iterator[Batch]:
    """Every sky in the files, in order, on the target's grid and through its beams and mask."""
    channels = len(experiment.instrument.all_channels)
    for path in paths:
        count = count_maps(path)
        names = (f"{path}[{number}]" if count > 1 else str(path) for number in range(count))
        for batch in read_map_batches(path, experiment.sky.fields, options, channels):
            yield [next(names) for _ in batch.maps], conform(batch, target)
