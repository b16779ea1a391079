"""Where a store's samples come from: a simulator, or the user's files."""

from collections.abc import Callable
from typing import Protocol

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.samples import Samples

Draw = Callable[[Split, range], Samples]


class Source(Protocol):
    """It is pickled to each worker once."""

    @property
    def experiment(self) -> Experiment:
        """The one that the store is to record."""

    @property
    def inputs(self) -> str:
        """A hash of the user's files."""

    @property
    def imported(self) -> bool:
        """Whether the maps are the user's own."""

    def prepare(self, tables: dict[str, Array]) -> tuple[bool, list[str]]:
        """Add all that is dear to `tables`.

        Returns whether the samples have a response, and the names of their nuisances.
        """

    def mask(self, tables: dict[str, Array]) -> Array:
        """True where the sky is kept, `(cell,)`."""

    def open(self, tables: dict[str, Array]) -> Draw:
        """The function that gives a split's samples by number. Threads may share it."""
