"""The `instrument` section of an experiment file."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from cmbforge.platform.parts.foregrounds import AnyForeground
from cmbforge.platform.parts.noises import AnyNoise
from cmbforge.platform.parts.noises.level import LevelSettings
from cmbforge.platform.parts.priors import PriorSetting, own_priors
from cmbforge.platform.parts.settings import HeaderSettings, Lower, MapFile, Section, TableFile
from cmbforge.simulations.errors import InputError

MOST_SPLITS = 16
BY_MULTIPOLE, BY_FREQUENCY = ("beam_table", "transfer_function"), ("bandpass",)
TABLE_KEYS = (*BY_MULTIPOLE, *BY_FREQUENCY)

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
    band_shift: PriorSetting | None = None

    @property
    def given(self) -> dict[str, Any]:
        """Those that have a prior."""
        return {name: prior for name, prior in self if prior is not None}


class BandpassFile(TableFile):
    """A table of the response against frequency, and what that is a response to."""

    kind: Annotated[Literal["intensity", "rayleigh-jeans"], Lower] = "intensity"


class TransferFile(TableFile):
    """A table of the share of the signal that a filter keeps: of its a_ℓm, or of its C_ℓ."""

    kind: Annotated[Literal["amplitude", "power"], Lower]

    @model_validator(mode="before")
    @classmethod
    def _require_the_kind(cls, given: Any) -> Any:
        if isinstance(given, str) or (isinstance(given, dict) and given.get("kind") is None):
            raise ValueError(
                "say what the table multiplies, as {path: FILE, kind: power} for C_ℓ or "
                "kind: amplitude for a_ℓm"
            )
        return given


class ChannelSettings(Section):
    """One band: its frequency in GHz or its bandpass, its beam, its filter and its noise."""

    frequency_ghz: PositiveFloat | None = None
    bandpass: BandpassFile | None = None
    beam_arcmin: NonNegativeFloat = 0
    beam_table: TableFile | None = None
    transfer_function: TransferFile | None = None
    noise: AnyNoise = LevelSettings()
    nuisance: ChannelNuisances = ChannelNuisances()

    @model_validator(mode="after")
    def _check_beam(self) -> Self:
        _require_one(self, BEAM_KINDS)
        return self

    @model_validator(mode="after")
    def _check_units(self) -> Self:
        values = (value if isinstance(value, tuple) else [value] for _, value in self.noise)
        files = [file for some in values for file in some if isinstance(file, MapFile)]
        if self.bandpass and any(file.frequency_ghz for file in files):
            raise ValueError(
                "one frequency cannot convert the noise of a channel with a bandpass; give its "
                "file in K_CMB, with no frequency_ghz"
            )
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
        if self.foregrounds and not all(c.frequency_ghz or c.bandpass for c in self.first_split):
            raise ValueError(
                "foregrounds depend on frequency, so give each channel frequency_ghz or a bandpass"
            )
        return self
