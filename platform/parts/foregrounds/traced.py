"""The settings of a foreground whose large-scale shape is a map's."""

from dataclasses import replace

import numpy as np
from pydantic import NonNegativeFloat

from cmbforge.platform.files.conform import MapTarget, conform, own_beam
from cmbforge.platform.parts.foregrounds import VaryingSettings
from cmbforge.platform.parts.foregrounds.template import EmissionMap
from cmbforge.platform.parts.priors import build_prior, own_priors
from cmbforge.platform.parts.site import Site
from cmbforge.simulations.conventions import Array, multipoles, nside_of, per_field
from cmbforge.simulations.galaxy import Foreground
from cmbforge.simulations.galaxy.laws import LAWS
from cmbforge.simulations.galaxy.traced import Traced
from cmbforge.simulations.least_squares import analyse
from cmbforge.simulations.sphere.hierarchy import mask_in_frame
from cmbforge.simulations.sphere.pixel_window import pixel_window


class TracedSettings(EmissionMap, VaryingSettings):
    """The map, the centre of its emission law, and the prior of its amplitude."""

    beam_arcmin: NonNegativeFloat | None = None
    """The map's own, if its header states none."""

    def build(self, site: Site) -> Foreground:
        assert self.frequency_ghz
        coefficients, by_mode = site.keep(lambda: self._read(site))
        resolution = by_mode[:, np.arange(int(np.sqrt(by_mode.shape[1]))) ** 2]
        law = LAWS[self.emission].about(self.frequency_ghz, self.index)
        amplitude = build_prior(self.amplitude)
        return self.with_priors(Traced(coefficients, resolution, law, amplitude, site.mask))

    @property
    def classes(self) -> list[str]:
        return [*super().classes, *own_priors([self.amplitude])]

    def _read(self, site: Site) -> Array:
        """Its coefficients and its beam, `(2, field, mode)`. It may be coarser than the model."""
        sky, model = self.sky(site), site.target
        nside = min(nside_of(sky.maps), model.nside)
        wanted = min(model.lmax, 3 * model.nside - 1)
        lmax = min(wanted, 3 * nside - 1)
        beam = own_beam(sky, lmax)
        window = pixel_window(nside, lmax) if model.pixel_window else np.ones_like(beam)
        mask = mask_in_frame(site.mask, nside, "galactic")
        target = MapTarget(nside, lmax, None, beam * window, model.pixel_window)
        if np.isnan(sky.maps).any():  # which is refused on the kept sky
            target = replace(target, mask=mask)
        (coefficients,) = analyse(conform(sky, target), lmax)
        beam, window = (per_field(own, site.fields)[:, multipoles(lmax)] for own in (beam, window))
        both = np.stack([coefficients / np.where(window > 0, window, 1), beam])
        return np.pad(both, [(0, 0), (0, 0), (0, (wanted + 1) ** 2 - (lmax + 1) ** 2)])


PART = TracedSettings
