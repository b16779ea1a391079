"""What a network may know of an experiment before it learns: the survey, and a few of its maps."""

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.samples import Chunks
from cmbforge.training.data.streams import first_samples

__all__ = ["Survey", "adapt_count", "maps_to_adapt"]

ADAPT_MAPS, ADAPT_VALUES = 1000, 25_000_000  # whichever is fewer


def adapt_count(values: int) -> int:
    """How many maps of so many values a network needs to set up what does not learn."""
    return min(ADAPT_MAPS, max(8, ADAPT_VALUES // values))


def maps_to_adapt(chunks: Chunks) -> Array:
    """The first `adapt_count` maps."""
    count = adapt_count(chunks.read(0).maps[0].size)
    return np.concatenate([chunk.maps for chunk in first_samples(chunks, count)])
