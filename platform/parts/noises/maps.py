"""Noise from a finite set of maps."""

from pathlib import Path

from cmbforge.platform.files.noise_files import read_noise_maps
from cmbforge.platform.parts.noises import NoiseSettings
from cmbforge.platform.parts.settings import MapFile
from cmbforge.platform.parts.site import Site
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.noise.library import NoiseLibrary


class NoiseMapsSettings(NoiseSettings):
    """From a folder of maps, or one array of many."""

    chosen_by = ("maps",)
    is_finite = True
    maps: MapFile

    def build(self, site: Site) -> tuple[Noise, ...]:
        path, options = Path(self.maps.path), self.maps.options
        maps = site.keep(lambda: read_noise_maps(path, options, site.fields, site.target))
        return (NoiseLibrary(maps),)


PART = NoiseMapsSettings
