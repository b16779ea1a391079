"""White noise whose variance is given in each cell."""

from pathlib import Path

import numpy as np

from cmbforge.platform.files.noise_levels import read_inverse_variance, read_variance
from cmbforge.platform.parts.noises.level import WhiteSettings
from cmbforge.platform.parts.settings import MapFile
from cmbforge.platform.parts.site import Site
from cmbforge.simulations.noise import Noise


class VarianceSettings(WhiteSettings):
    """From a map of variances, or of their inverses."""

    chosen_by = ("variance_map", "inverse_variance_map")
    variance_map: MapFile | None = None
    inverse_variance_map: MapFile | None = None

    def build(self, site: Site) -> tuple[Noise, ...]:
        file, target = self.variance_map or self.inverse_variance_map, site.target
        assert file
        read = read_variance if self.variance_map else read_inverse_variance
        variance = site.keep(
            lambda: read(Path(file.path), target.nside, site.fields, file.options, target.mask)
        )
        mean = variance.mean(axis=0)
        return self._with_knee(variance, mean * np.mean(1 / mean), site)


PART = VarianceSettings
