"""The experiment file's sections. `docs/experiments.md` explains each key."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from cmbforge.platform.experiment.instrument import InstrumentSettings
from cmbforge.platform.experiment.search import SearchSettings
from cmbforge.platform.files.limits import MAX_CLASSES, MAX_EXPERIMENT_NSIDE, MAX_LMAX
from cmbforge.platform.parts.settings import (
    Bounds,
    FixedOrBounds,
    Lower,
    ModelName,
    Section,
    SpectrumFile,
    Upper,
)


class ImageSettings(Section):
    height_deg: FixedOrBounds = (120, 180)
    width_deg: FixedOrBounds = (120, 360)
    merge: dict[int, int] = {}

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        (lowest, highest), (narrowest, widest) = self.height_deg, self.width_deg
        if min(lowest, narrowest) <= 0 or highest > 180 or widest > 360:
            raise ValueError("keep height_deg within (0, 180] and width_deg within (0, 360]")
        return self


class SkySettings(Section):
    model: ModelName = "cmb"
    fields: Annotated[Literal["T", "QU", "TQU"], Upper] = "T"
    nside: int = Field(default=16, ge=1, le=MAX_EXPERIMENT_NSIDE)
    lmax: int | None = Field(default=None, ge=2, le=MAX_LMAX)
    cosmology: Annotated[str, Lower] | dict[str, float] = "planck2018"
    priors: dict[str, Bounds] = Field(min_length=1)
    hold: Literal["As", "As_exp_minus_2tau"] = "As"
    lensing: bool = False
    spectrum: SpectrumFile | None = None
    path: str | None = None
    images: ImageSettings = ImageSettings()
    options: dict[str, Any] = {}

    @field_validator("nside")
    @classmethod
    def _power_of_two(cls, nside: int) -> int:
        if nside & (nside - 1):
            raise ValueError(f"{nside} is not a power of two; use 16, 32, 64 and so on")
        return nside

    @field_validator("priors")
    @classmethod
    def _in_one_order(cls, priors: dict[str, Bounds]) -> dict[str, Bounds]:
        """Files that list the same priors in another order are the same experiment."""
        return dict(sorted(priors.items(), key=lambda item: _parameter_rank(item[0])))

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        (low, high), *others = self.priors.values()
        whole = low % 1 == high % 1 == 0 and high - low < MAX_CLASSES
        if self.has_classes and (others or not whole or self.fields != "T"):
            raise ValueError(
                "images have the field T and one prior, [lowest label, highest label], of at most "
                f"{MAX_CLASSES} classes"
            )
        return self

    @property
    def has_classes(self) -> bool:
        return self.model == "images"

    @property
    def may_have_dipole(self) -> bool:
        """The CMB's own skies begin at ℓ = 2."""
        return self.model not in ("cmb", "fnl")

    @property
    def band_limit(self) -> int:
        return self.lmax or 3 * self.nside - 1


def _parameter_rank(name: str) -> tuple[int, str]:
    known = ["ell_p", "ell_p_e", "ell_p_b", "tau", "amplitude", "r"]
    return (known.index(name) if name in known else len(known)), name


class DataSettings(Section):
    train: PositiveInt = 100_000
    val: PositiveInt = 10_000
    test: int = Field(default=10_000, ge=2)


class ModelSettings(Section):
    """Keys other than `name` are the network's own options."""

    model_config = ConfigDict(extra="allow")

    name: ModelName = "harmonic"

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        for key in self.options.keys() & {"nside", "channels", "outputs", "fields", "mask"}:
            raise ValueError(f"{key} follows from the sky and the instrument; remove it")
        return self

    @property
    def options(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class TrainingSettings(Section):
    epochs: PositiveInt = 10
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0
    loss: Annotated[Literal["posterior", "mse", "mae", "huber"], Lower] = "posterior"
    schedule: Annotated[Literal["one_cycle", "plateau", "constant"], Lower] = "one_cycle"
    patience: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Lower] = "auto"
    augment: bool = True
    values_per_sky: PositiveInt | None = None
    checkpoint_seconds: NonNegativeFloat = 30
    init_from: str | None = None


class EvaluationSettings(Section):
    classical: bool = True
    sampler: Annotated[Literal["auto", "emcee"], Lower] = "auto"
    subset: int | None = Field(default=None, ge=2)
    seen_skies: bool = False


class Experiment(Section):
    seed: NonNegativeInt = 1
    sky: SkySettings
    instrument: InstrumentSettings = InstrumentSettings()
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    search: SearchSettings = SearchSettings()

    @model_validator(mode="after")
    def _check_noise_levels(self) -> Self:
        for channel in self.instrument.all_channels:
            for level in (channel.noise.sigma, channel.noise.uk_arcmin):
                if isinstance(level, list) and len(level) != len(self.sky.fields):
                    raise ValueError(f"give one noise level, or one for each of {self.sky.fields}")
        return self

    @property
    def channel_count(self) -> int:
        """The length of the maps' field axis."""
        return len(self.instrument.all_channels) * len(self.sky.fields)

    def resolved(self) -> dict[str, Any]:
        """Every setting, defaults included, as plain data."""
        settings = self.model_dump(mode="json", exclude_none=True)
        settings["sky"]["lmax"] = self.sky.band_limit
        if not self.sky.has_classes:
            del settings["sky"]["images"]
        return settings

    def input_paths(self) -> dict[str, Path]:
        """The files and folders that the maps are made from, by the key that names each."""
        return {
            key: Path(value)
            for key, value in _flatten({key: self.resolved()[key] for key in ("sky", "instrument")})
            if key.endswith(".path") and not key.startswith(("sky.options.", "sky.priors."))
        }

    def differences(
        self, other: Experiment, sections: tuple[str, ...], *, paths: bool = False
    ) -> list[str]:
        """The settings that differ within `sections`, each as 'key (other's, now ours)'.

        Where a file lies counts only with `paths`: a store knows its files by their contents.
        """
        ours, theirs = (
            dict(_flatten({key: experiment.resolved()[key] for key in sections}))
            for experiment in (self, other)
        )
        if not paths:
            ours |= {key: theirs[key] for key in self.input_paths().keys() & theirs.keys()}
        return [
            f"{key} (was {theirs.get(key, 'unset')}, now {ours.get(key, 'unset')})"
            for key in sorted(ours.keys() | theirs.keys())
            if ours.get(key) != theirs.get(key)
        ]


def _flatten(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flatten(item, f"{key}.{name}".lstrip("."))
    else:
        yield key, value
