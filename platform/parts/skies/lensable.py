"""The settings of lensing map by map, which the skies from CAMB share."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

from pydantic import Field

from cmbforge.platform.parts.skies import SkySettings
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.lensing.lens import SECONDS_PER_POINT, default_reach, grid_degree
from cmbforge.simulations.spectra.cosmology import Cosmology, Hold, lensing_reach
from cmbforge.simulations.spectra.lensing import packed_lensing_spectra


class LensableSettings(SkySettings):
    """With `lensing: maps`, the multipoles up to `lensing_lmax` are remapped."""

    lensing: bool | Literal["maps"] = False
    lensing_lmax: int | None = Field(default=None, ge=2)

    def idle(self) -> Iterator[tuple[str, str]]:
        for key in () if self.is_remapped else self.changed("lensing_lmax"):
            yield key, "unless sky.lensing is maps; set that, or remove it."

    @property
    def is_remapped(self) -> bool:
        """Whether each sky is lensed by a potential of its own."""
        return self.lensing == "maps"

    @property
    def reach(self) -> int:
        """The last multipole that is remapped."""
        return self.lensing_lmax or default_reach(self.band_limit, self.fields)

    @property
    def extra_seconds(self) -> float:
        if not self.is_remapped:
            return 0.0
        points = grid_degree(self.band_limit, self.reach, self.fields) ** 2 / 2
        maps = len(self.fields) * (1 + self.traits.is_linear * len(self.parameters))
        return SECONDS_PER_POINT * points * (1 + maps)

    def _lensing_run(self, cosmology: Cosmology, hold: Hold) -> partial[Array]:
        """From the parameters' values to `packed_lensing_spectra`."""
        lmax, most = self.band_limit, lensing_reach(self.band_limit)
        if not lmax <= self.reach <= most:
            raise InputError(f"sky.lensing_lmax is {self.reach}: give from {lmax} to {most}.")
        return partial(packed_lensing_spectra, cosmology, lmax, reach=self.reach, hold=hold)
