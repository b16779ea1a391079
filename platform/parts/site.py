"""What a noise or a foreground is built for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmbforge.platform.files.conform import MapTarget
from cmbforge.simulations.bands import Band
from cmbforge.simulations.conventions import Array, Fields, cell_count


@dataclass(frozen=True)
class Site:
    """The maps that a part adds to."""

    fields: Fields
    target: MapTarget
    """Their grid and mask, with the beam of a noise's own channel. For a foreground it has the
    beam times the filter of every channel in one split."""
    bands: Sequence[Band]
    """Of each channel in one split that has one."""
    keep: Callable[[Callable[[], Array]], Array]
    """Computes this part's table, or takes it from the store that has it."""

    @property
    def mask(self) -> Array:
        """True where the sky is kept, `(cell,)`."""
        whole = np.ones(cell_count(self.target.nside), bool)
        return whole if self.target.mask is None else self.target.mask

    @property
    def frequencies_ghz(self) -> list[float]:
        """The centres of the `bands`."""
        return [band.centre_ghz for band in self.bands]

    @property
    def offered(self) -> dict[str, Any]:
        """What a plain class may ask for in its constructor."""
        return {"nside": self.target.nside, "lmax": self.target.lmax, "fields": self.fields}
