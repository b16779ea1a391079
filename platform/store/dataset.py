"""What training and its checks need of a set of maps. A `Store` is one; so are arrays in memory."""

from typing import Protocol

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.samples import Chunks


class DatasetSplit(Chunks, Protocol):
    """The training, validation or test maps."""

    def skies(self) -> Array:
        """The id of each sample's sky, `(sample,)`."""


class MapSplits(Protocol):
    """Maps in three splits."""

    def split(self, name: Split) -> DatasetSplit:
        """The maps of that split."""


class Dataset(MapSplits, Protocol):
    """Labelled maps in three splits that share no sky."""

    @property
    def path(self) -> object:
        """Where the maps are, for messages."""

    @property
    def experiment(self) -> Experiment:
        """What the maps are of."""

    @property
    def imported(self) -> bool:
        """Whether the maps are the user's own, and not drawn from the experiment's sky model."""

    @property
    def identity(self) -> str:
        """A hash that tells it from other sets."""

    @property
    def nuisances(self) -> list[str]:
        """The names of the columns of `Samples.nuisances`."""

    @property
    def mask(self) -> Array:
        """True where the sky is kept, `(cell,)`."""

    @property
    def tables(self) -> dict[str, Array]:
        """What rebuilds the experiment's sky and instrument."""
