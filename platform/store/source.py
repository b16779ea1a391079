"""Where a store's samples come from: a simulator, or the user's files."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.store.layout import SplitLayout
from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.samples import Samples

Draw = Callable[[Split, range], Samples]


BYTES_PER_CORE_SECOND = 10**8
RESPONSE_COST = 10  # a sky with a response is summed over many shells


class Contents(NamedTuple):
    """What a source's samples will be. `Record` explains each."""

    has_response: bool
    nuisances: list[str]
    summaries: dict[str, Any] | None = None


class Origin(Protocol):
    """What some maps are of."""

    @property
    def inputs(self) -> str:
        """A hash of the user's files."""

    @property
    def files(self) -> dict[str, str] | None:
        """As `Record.files`."""

    @property
    def imported(self) -> bool:
        """Whether the maps are the user's own."""

    def prepare(self, tables: dict[str, Array]) -> Contents:
        """Add all that is dear to `tables`."""

    def core_seconds(self, tables: dict[str, Array], layout: SplitLayout) -> float:
        """Roughly how long one core takes over one sample of that split."""


class Source(Origin, Protocol):
    """It is pickled to each worker once."""

    @property
    def experiment(self) -> Experiment:
        """The one that the store is to record."""

    def mask(self, tables: dict[str, Array]) -> Array:
        """True where the sky is kept, `(cell,)`."""

    def open(self, tables: dict[str, Array]) -> Draw:
        """The function that gives a split's samples by number. Threads may share it."""


def reading_seconds(layout: SplitLayout) -> float:
    """`Origin.core_seconds` for maps that come from files."""
    rows, cells = layout.map_shape
    return 4 * rows * cells * (1 + layout.responses) / BYTES_PER_CORE_SECOND


def drawing_seconds(layout: SplitLayout) -> float:
    """`Origin.core_seconds` for simulated maps, whose transforms grow dearer with nside."""
    slowness = max(1, (layout.map_shape[1] / 50_000) ** 0.25)
    return reading_seconds(layout) * slowness * (RESPONSE_COST if layout.has_response else 1)
