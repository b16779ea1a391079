"""The `instrument` section of an experiment file."""

from typing import Any, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from cmbforge.platform.parts.foregrounds import AnyForeground
from cmbforge.platform.parts.noises import AnyNoise
from cmbforge.platform.parts.noises.level import LevelSettings
from cmbforge.platform.parts.priors import PriorSetting, own_priors
from cmbforge.platform.parts.settings import HeaderSettings, Section, TableFile
from cmbforge.simulations.errors import InputError

MOST_SPLITS = 16

# Each tuple lists the keys of which a section takes one.
MASK_KINDS = ("fsky", "galactic_cut_deg", "path")
BEAM_KINDS = ("beam_arcmin", "beam_table")


def _require_one(section: Section, kinds: tuple[str, ...]) -> None:
    if len(given := [kind for kind in kinds if getattr(section, kind)]) > 1:
        raise ValueError(f"{' and '.join(given)} exclude each other; keep one")


def with_gain(section: dict[str, Any]) -> dict[str, Any]:
    """An `instrument` section whose `calibration`, as format 1 spells it, is `nuisance.gain`."""
    nuisance = section.get("nuisance") or {}
    if "calibration" not in section or not isinstance(nuisance, dict):
        return section
    if "gain" in nuisance:
        raise InputError("calibration and nuisance.gain are the same setting: keep one.")
    others = {key: value for key, value in section.items() if key != "calibration"}
    return others | {"nuisance": nuisance | {"gain": section["calibration"]}}


class MaskSettings(HeaderSettings):
    """A cap, a Galactic cut or a file. With none, the whole sky is kept."""

    fsky: float | None = Field(default=None, gt=0, le=1)
    galactic_cut_deg: float | None = Field(default=None, ge=0, lt=90)
    path: str | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require_one(self, MASK_KINDS)
        return self


class ChannelNuisances(Section):
    """The prior of each of a channel's properties that is uncertain."""

    gain: PriorSetting | None = None
    noise_level: PriorSetting | None = None
    beam_width: PriorSetting | None = None
    angle: PriorSetting | None = None

    @property
    def given(self) -> dict[str, Any]:
        """Those that have a prior."""
        return {name: prior for name, prior in self if prior is not None}


class ChannelSettings(Section):
    """One band: its frequency in GHz, its beam and its noise."""

    frequency_ghz: PositiveFloat | None = None
    beam_arcmin: NonNegativeFloat = 0
    beam_table: TableFile | None = None
    noise: AnyNoise = LevelSettings()
    nuisance: ChannelNuisances = ChannelNuisances()

    @model_validator(mode="after")
    def _check_beam(self) -> Self:
        _require_one(self, BEAM_KINDS)
        return self


class InstrumentSettings(ChannelSettings):
    """With one channel, its keys stand in this section itself. A `nuisance` here is every one's."""

    channels: list[ChannelSettings] = []
    splits: PositiveInt = Field(default=1, le=MOST_SPLITS, exclude_if=lambda count: count == 1)
    pixel_window: bool = False
    mask: MaskSettings = MaskSettings()
    remove_dipole: bool = False
    regularising_noise: NonNegativeFloat = 0
    foregrounds: list[AnyForeground] = []

    @property
    def first_split(self) -> list[ChannelSettings]:
        """One channel for each band, and at least one."""
        return self.channels or [self]

    @property
    def all_channels(self) -> list[ChannelSettings]:
        """Those that the maps have: all the bands of the first split, then of the second."""
        return self.first_split * self.splits

    @property
    def has_uncertain_noise(self) -> bool:
        """Whether any channel's noise level is a nuisance."""
        return any(channel.nuisance.noise_level for channel in [self, *self.channels])

    @property
    def classes(self) -> list[str]:
        """The names of the classes that building it would look for."""
        channels = [self, *self.channels]
        return [
            *(name for part in self.foregrounds for name in part.classes),
            *(name for channel in channels for name in channel.noise.classes),
            *own_priors(prior for each in channels for prior in each.nuisance.given.values()),
        ]

    @model_validator(mode="before")
    @classmethod
    def _read_calibration(cls, given: Any) -> Any:
        return with_gain(given) if isinstance(given, dict) else given

    @model_validator(mode="after")
    def _check_channels(self) -> Self:
        for key in self.changed(*ChannelSettings.model_fields) if self.channels else ():
            if key != "nuisance":
                raise ValueError(f"there are several channels, so set {key} in each of them")
        if self.foregrounds and None in [channel.frequency_ghz for channel in self.all_channels]:
            raise ValueError("foregrounds depend on frequency, so give each channel frequency_ghz")
        return self
