"""The settings of a foreground that is one map, scaled in frequency."""

import math
from dataclasses import replace
from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import model_validator

from cmbforge.platform.files.conform import conform
from cmbforge.platform.files.map_options import SAME_BAND
from cmbforge.platform.files.maps import SkyMaps, read_maps
from cmbforge.platform.parts.foregrounds import ForegroundSettings
from cmbforge.platform.parts.priors import FixedOrPrior, build_prior, own_priors
from cmbforge.platform.parts.settings import Lower, MapFile
from cmbforge.platform.parts.site import Site
from cmbforge.simulations.bands import Band
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.galaxy.emission import Emission, band_scaling
from cmbforge.simulations.galaxy.template import Template


class EmissionMap(MapFile):
    """A map of one emitter, its emission law, and the prior of its amplitude."""

    emission: Annotated[Emission, Lower] = "dust"
    index: float | None = None
    amplitude: FixedOrPrior = (1, 1)

    def sky(self, site: Site) -> SkyMaps:
        """The file, which has no beam unless it or the settings state one."""
        sky = read_maps(self.path, site.fields, self.options)
        sky = replace(sky, beam_arcmin=sky.beam_arcmin or 0.0)
        stated, given = sky.frequency_ghz, self.frequency_ghz
        assert given
        if stated and not math.isclose(stated, given, rel_tol=SAME_BAND):
            raise InputError(
                f"The header of {self.path} says {stated:g} GHz, but its frequency_ghz says "
                f"{given:g}: give the frequency that the template is at, or correct the header."
            )
        if self.emission == "dust" and (self.index or 0) < 0:
            raise InputError(
                f"{self.path} is scaled as dust, whose index is about 1.5, not {self.index:g}: "
                "for a power law, give it `emission: synchrotron`."
            )
        return sky

    @model_validator(mode="after")
    def _check_frequency(self) -> Self:
        if not self.frequency_ghz:
            raise ValueError("give each foreground the frequency_ghz of its template")
        return self


class TemplateSettings(EmissionMap, ForegroundSettings):
    """One that is taken to be the sky's very pattern, with one law everywhere."""

    def build(self, site: Site) -> Template:
        colours = [partial(self._colour, nominal) for nominal in site.bands]
        return Template(site.keep(lambda: self._read(site)), build_prior(self.amplitude), colours)

    @property
    def classes(self) -> list[str]:
        return own_priors([self.amplitude])

    def _scaling(self, band: Band) -> Array:
        assert self.frequency_ghz
        return band_scaling(self.emission, self.frequency_ghz, band, self.index)

    def _colour(self, nominal: Band, shifted: Band) -> Array:
        return self._scaling(shifted) / self._scaling(nominal)

    def _read(self, site: Site) -> Array:
        """In each channel's band, and through its beam and filter, `(channel × field, cell)`."""
        sky, seen = self.sky(site), []
        for band, transfer in zip(site.bands, site.target.transfer, strict=True):
            peak = max(float(transfer[:, 2:].max()), 1)  # `conform` would refuse to sharpen
            (maps,) = conform(sky, replace(site.target, transfer=transfer / peak))
            seen.append(peak * float(self._scaling(band)) * maps)
        return np.concatenate(seen)


PART = TemplateSettings
