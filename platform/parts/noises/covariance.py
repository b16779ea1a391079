"""Noise with a given pixel covariance."""

from pathlib import Path

from cmbforge.platform.files.noise_files import read_covariance
from cmbforge.platform.parts.noises import NoiseSettings
from cmbforge.platform.parts.settings import MapFile
from cmbforge.platform.parts.site import Site
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.noise.dense import DenseNoise


class CovarianceSettings(NoiseSettings):
    """From a matrix over all cells, one field after another."""

    chosen_by = ("covariance",)
    covariance: MapFile

    def build(self, site: Site) -> tuple[Noise, ...]:
        path, options = Path(self.covariance.path), self.covariance.options
        matrix = site.keep(lambda: read_covariance(path, options, site.fields, site.target.nside))
        return (DenseNoise(matrix, len(site.fields)),)


PART = CovarianceSettings
