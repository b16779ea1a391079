"""The settings of the Galaxy that is drawn afresh for each sky."""

from pydantic import Field

from cmbforge.platform.parts.foregrounds import VaryingSettings
from cmbforge.platform.parts.site import Site
from cmbforge.simulations.galaxy import Foreground
from cmbforge.simulations.galaxy.stochastic import Galaxy

MOST_LAYERS = 12


class GalaxySettings(VaryingSettings):
    """The number of layers of dust, and any priors in place of the Galaxy's own."""

    layers: int = Field(default=3, ge=1, le=MOST_LAYERS)

    def build(self, site: Site) -> Foreground:
        return self.with_priors(Galaxy(site.fields, site.mask, self.layers))


PART = GalaxySettings
