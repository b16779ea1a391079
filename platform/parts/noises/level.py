"""White noise of a given depth, which is also the kind for no noise at all."""

from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from cmbforge.platform.files.noise_levels import read_hits
from cmbforge.platform.parts.noises import NoiseSettings
from cmbforge.platform.parts.settings import MapFile
from cmbforge.platform.parts.site import Site
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.noise.coloured import ColouredNoise, knee_spectrum
from cmbforge.simulations.noise.white import WhiteNoise, cell_sigma, scan_variance


class WhiteSettings(NoiseSettings):
    """What the white kinds share: an excess (knee / ℓ)^slope at large scales."""

    knee: NonNegativeFloat = 0
    slope: PositiveFloat = 1

    def idle(self) -> Iterator[tuple[str, str]]:
        if "knee" not in self.model_fields_set and self.changed("slope"):
            yield "slope", "with no knee; give one, or remove it."

    def _with_knee(self, variance: Array, pattern: Array, site: Site) -> tuple[Noise, ...]:
        if not variance.any():
            return ()
        if not self.knee:
            return (WhiteNoise(variance),)
        level = 4 * np.pi / pattern.size * np.mean(variance / pattern, axis=1)
        excess = knee_spectrum(level, self.knee, self.slope, site.target.lmax)
        return WhiteNoise(variance), ColouredNoise(excess, pattern)


class LevelSettings(WhiteSettings):
    """In µK a cell or in µK·arcmin, with the pattern of a scan or of a map of hits."""

    chosen_by = ("sigma", "uk_arcmin")
    sigma: NonNegativeFloat | list[NonNegativeFloat] | None = None
    uk_arcmin: NonNegativeFloat | list[NonNegativeFloat] | None = None
    hits: MapFile | None = None
    scan_contrast: float = Field(default=1, ge=1)

    def build(self, site: Site) -> tuple[Noise, ...]:
        nside, mask = site.target.nside, site.target.mask
        pattern = scan_variance(nside, self.scan_contrast)
        if file := self.hits:
            pattern = 1 / site.keep(lambda: read_hits(Path(file.path), nside, file.options, mask))
        sigma = np.array(self.sigma or 0) + cell_sigma(np.array(self.uk_arcmin or 0), nside)
        variance = np.broadcast_to(sigma**2, len(site.fields))[:, None] * pattern
        return self._with_knee(variance, pattern, site)

    def idle(self) -> Iterator[tuple[str, str]]:
        if self.sigma is not None or self.uk_arcmin is not None:
            yield from super().idle()
            return
        for key in self.changed("knee", "slope", "scan_contrast"):
            yield key, "with no level of noise; give sigma or uk_arcmin, or remove it."

    def check_fields(self, fields: str) -> None:
        for level in (self.sigma, self.uk_arcmin):
            if isinstance(level, list) and len(level) != len(fields):
                raise ValueError(f"give one noise level, or one for each of {fields}")

    @model_validator(mode="after")
    def _check_pattern(self) -> Self:
        if self.hits and self.scan_contrast > 1:
            raise ValueError("this noise has a pattern of its own; set scan_contrast to null")
        if self.hits and self.sigma is None and self.uk_arcmin is None:
            raise ValueError("hits are only a pattern; give the depth as sigma or uk_arcmin")
        return self


PART = LevelSettings
