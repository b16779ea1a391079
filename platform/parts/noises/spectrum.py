"""Noise with a given spectrum."""

import numpy as np
from pydantic import Field

from cmbforge.platform.files.half_rings import half_ring_spectra
from cmbforge.platform.files.tables import read_noise_spectra
from cmbforge.platform.parts.noises import NoiseSettings
from cmbforge.platform.parts.settings import MapFile, SpectrumFile
from cmbforge.platform.parts.site import Site
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.noise.coloured import ColouredNoise
from cmbforge.simulations.noise.white import WhiteNoise, scan_variance


class SpectrumSettings(NoiseSettings):
    """From a table, or measured on two half maps."""

    chosen_by = ("spectrum", "half_rings")
    spectrum: SpectrumFile | None = None
    half_rings: tuple[MapFile, MapFile] | None = None
    scan_contrast: float = Field(default=1, ge=1)

    def build(self, site: Site) -> tuple[Noise, ...]:
        pattern = scan_variance(site.target.nside, self.scan_contrast)
        spectrum = site.keep(lambda: self._read(site))
        # Real noise does not stop at lmax, so the level that all multipoles share is drawn white.
        floor = spectrum[:, 2:].min(axis=1, keepdims=True)
        polarisation = floor[len(site.fields) % 2 :]
        polarisation[:] = polarisation.min(initial=np.inf)  # one for Q and U
        white = WhiteNoise(floor * pattern.size / (4 * np.pi) * pattern)
        return white, ColouredNoise((spectrum - floor).clip(0), pattern)

    def _read(self, site: Site) -> Array:
        lmax, needed = site.target.lmax, [2 * field for field in HARMONIC_FIELDS[site.fields]]
        if table := self.spectrum:
            read = read_noise_spectra(
                table.path, table.kind, lmax, unit=table.unit, columns=table.columns, needed=needed
            )
        else:
            assert self.half_rings
            first, second = self.half_rings
            if first.options != second.options:
                raise InputError(
                    "Give both half_rings files the same settings, but for their paths."
                )
            read = half_ring_spectra(
                first.path, second.path, site.fields, lmax, options=first.options
            )
        return np.stack([read[name] for name in needed])


PART = SpectrumSettings
