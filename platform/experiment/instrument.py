"""The `instrument` section of an experiment file."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from cmbforge.platform.parts.settings import (
    Bounds,
    Columns,
    FixedOrBounds,
    Lower,
    MapFile,
    Section,
    SpectrumFile,
    TableFile,
)

# Each tuple lists the keys of which a section takes one.
NOISE_LEVELS = ("sigma", "uk_arcmin")
VARIANCE_KINDS = ("variance_map", "inverse_variance_map")
NOISE_KINDS = (*NOISE_LEVELS, *VARIANCE_KINDS, "spectrum", "covariance", "maps", "half_rings")
MASK_KINDS = ("fsky", "galactic_cut_deg", "path")
BEAM_KINDS = ("beam_arcmin", "beam_table")


def _given(section: Section, kinds: tuple[str, ...]) -> list[str]:
    given = [kind for kind in kinds if getattr(section, kind)]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(given)} exclude each other; keep one")
    return given


class NoiseSettings(Section):
    sigma: NonNegativeFloat | list[NonNegativeFloat] | None = None
    uk_arcmin: NonNegativeFloat | list[NonNegativeFloat] | None = None
    spectrum: SpectrumFile | None = None
    variance_map: MapFile | None = None
    inverse_variance_map: MapFile | None = None
    covariance: MapFile | None = None
    maps: MapFile | None = None
    half_rings: tuple[MapFile, MapFile] | None = None
    hits: MapFile | None = None
    knee: NonNegativeFloat = 0
    slope: PositiveFloat = 1
    scan_contrast: float = Field(default=1, ge=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = set(_given(self, NOISE_KINDS))
        if self.knee and given - {*NOISE_LEVELS, *VARIANCE_KINDS}:
            raise ValueError("a knee goes with a level or a map of white noise; remove it")
        patterned = self.hits or given - {*NOISE_LEVELS, "spectrum", "half_rings"}
        if self.scan_contrast > 1 and patterned:
            raise ValueError("this noise has a pattern of its own; set scan_contrast to null")
        levels = self.sigma, self.uk_arcmin
        if self.hits and (levels == (None, None) or given - {*NOISE_LEVELS}):
            raise ValueError("hits are only a pattern; give the depth as sigma or uk_arcmin")
        return self


class MaskSettings(Section):
    fsky: float | None = Field(default=None, gt=0, le=1)
    galactic_cut_deg: float | None = Field(default=None, ge=0, lt=90)
    path: str | None = None
    ordering: Annotated[Literal["ring", "nested", "nest"], Lower] | None = None
    frame: str | None = None
    columns: Columns | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        _given(self, MASK_KINDS)
        return self


class ChannelSettings(Section):
    frequency_ghz: PositiveFloat | None = None
    beam_arcmin: NonNegativeFloat = 0
    beam_table: TableFile | None = None
    noise: NoiseSettings = NoiseSettings()

    @model_validator(mode="after")
    def _check_beam(self) -> Self:
        _given(self, BEAM_KINDS)
        return self


class ForegroundSettings(MapFile):
    emission: Annotated[Literal["dust", "synchrotron"], Lower] = "dust"
    index: float | None = None
    amplitude: FixedOrBounds = (1, 1)


class InstrumentSettings(ChannelSettings):
    """With one channel, its keys stand in this section itself."""

    channels: list[ChannelSettings] = []
    pixel_window: bool = False
    mask: MaskSettings = MaskSettings()
    remove_dipole: bool = False
    regularising_noise: NonNegativeFloat = 0
    foregrounds: list[ForegroundSettings] = []
    calibration: Bounds | None = None

    @property
    def all_channels(self) -> list[ChannelSettings]:
        return self.channels or [self]

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        for key, field in ChannelSettings.model_fields.items():
            if self.channels and getattr(self, key) != field.default:
                raise ValueError(f"there are several channels, so set {key} in each of them")
        if self.calibration and self.calibration[0] <= 0:
            raise ValueError("calibration is the range of a gain, such as [0.99, 1.01] for 1%")
        frequencies = [channel.frequency_ghz for channel in self.all_channels]
        if self.foregrounds and None in frequencies:
            raise ValueError("foregrounds depend on frequency, so give each channel frequency_ghz")
        if any(foreground.frequency_ghz is None for foreground in self.foregrounds):
            raise ValueError("give each foreground the frequency_ghz of its template")
        return self
