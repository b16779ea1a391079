"""The experiment file's sections. `docs/experiments.md` explains each key."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from cmbforge.platform.display import Shown, Summary
from cmbforge.platform.experiment.instrument import InstrumentSettings
from cmbforge.platform.experiment.search import SearchSettings
from cmbforge.platform.parts.priors import build_priors
from cmbforge.platform.parts.settings import (
    Lower,
    ModelName,
    Section,
)
from cmbforge.platform.parts.skies import AnySky
from cmbforge.simulations.parts import is_own
from cmbforge.simulations.priors import Priors


class DataSettings(Section):
    """The number of maps in each split, and what a store keeps of them."""

    train: PositiveInt = 100_000
    val: PositiveInt = 10_000
    test: int = Field(default=10_000, ge=2)
    keep: Annotated[Literal["maps", "summaries"], Lower] = "maps"


class ModelSettings(Section):
    """Keys other than `name` are the network's own options."""

    model_config = ConfigDict(extra="allow")

    name: ModelName = "harmonic"

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        for key in self.options.keys() & {
            "nside",
            "channels",
            "outputs",
            "fields",
            "mask",
            "uncertain_noise",
        }:
            raise ValueError(f"{key} follows from the sky and the instrument; remove it")
        return self

    @property
    def options(self) -> dict[str, Any]:
        """The network's own settings."""
        return dict(self.model_extra or {})


class TrainingSettings(Section):
    """How the network is trained."""

    epochs: PositiveInt = 10
    batch_size: PositiveInt = 128
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0
    loss: Annotated[Literal["posterior", "mse", "mae", "huber"], Lower] = "posterior"
    density: Annotated[Literal["auto", "mixture", "flow"], Lower] = "auto"
    schedule: Annotated[Literal["one_cycle", "plateau", "constant"], Lower] = "one_cycle"
    patience: PositiveInt | None = None
    minutes: PositiveFloat | None = None
    precision: Annotated[Literal["auto", "float32", "bfloat16"], Lower] = "auto"
    augment: bool = True
    values_per_sky: PositiveInt | None = None
    checkpoint_seconds: NonNegativeFloat = 30
    init_from: str | None = None


def _with_options(estimators: object) -> object:
    """A name, or a list of names, stands for estimators without options."""
    names = [estimators] if isinstance(estimators, str) else estimators
    if isinstance(names, list | tuple):
        return {str(name): {} for name in names}
    if isinstance(names, dict):
        return {name: {} if options is None else options for name, options in names.items()}
    return names


class EvaluationSettings(Section):
    """What the network is compared with."""

    classical: bool = True
    sampler: Annotated[Literal["auto", "emcee"], Lower] = "auto"
    subset: int | None = Field(default=None, ge=2)
    seen_skies: bool = False
    estimators: Annotated[dict[str, dict[str, Any]], BeforeValidator(_with_options)] = {}
    """The user's own classical estimators, as `package.module:Name`, each with its options."""


class Experiment(Shown, Section):
    """A sky, an instrument, a network and its training, checked and frozen.

    `load_experiment` makes one, or a changed copy. Its attributes are the sections and the keys of
    an experiment file, as in `experiment.sky.nside`.
    """

    seed: NonNegativeInt = 1
    sky: AnySky
    instrument: InstrumentSettings = InstrumentSettings()
    data: DataSettings = DataSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    evaluation: EvaluationSettings = EvaluationSettings()
    search: SearchSettings = SearchSettings()

    @model_validator(mode="after")
    def _check_noise_levels(self) -> Self:
        for channel in self.instrument.all_channels:
            channel.noise.check_fields(self.sky.fields)
        return self

    @property
    def priors(self) -> Priors:
        """Of the parameters that are estimated. It imports any class of the user's own."""
        return build_priors(self.sky.priors)

    @property
    def sky_nuisances(self) -> Priors:
        """Of the sky's parameters that are marginalised over."""
        return build_priors(self.sky.nuisance)

    @property
    def channel_count(self) -> int:
        """The length of the maps' field axis."""
        return len(self.instrument.all_channels) * len(self.sky.fields)

    @property
    def is_turned(self) -> bool:
        """Whether birefringence or a channel's angle varies, and so mixes E with B."""
        channels = [self.instrument, *self.instrument.channels]
        has_angle = any(channel.nuisance.angle for channel in channels)
        return has_angle or "birefringence" in self.sky.priors | self.sky.nuisance

    @property
    def multipoles(self) -> range:
        """Those that the network reads, as do the classical estimators that can choose."""
        options = {} if is_own(self.model.name) else self.model.options
        return range(options.get("lmin", 0), (options.get("lmax") or 3 * self.sky.nside - 1) + 1)

    def resolved(self) -> dict[str, Any]:
        """Every setting, defaults included, as plain data."""
        settings = self.model_dump(mode="json", exclude_none=True)
        settings["sky"]["lmax"] = self.sky.band_limit
        return settings

    def input_paths(self) -> dict[str, Path]:
        """The files and folders that the maps are made from, by the key that names each."""
        return {
            key: Path(value)
            for key, value in _flatten({key: self.resolved()[key] for key in ("sky", "instrument")})
            if key.endswith(".path") and not {"options", "priors", "nuisance"} & set(key.split("."))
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

    def _shown(self) -> Summary:
        return f"Experiment with seed {self.seed}", section_rows(self), []


def section_rows(experiment: Experiment) -> list[tuple[str, str]]:
    """Each section's settings that are not at their defaults, and those that say what it is."""
    always: Any = {"sky": {"model", "fields", "nside"}, "data": True, "model": {"name"}}
    changed = experiment.model_dump(mode="json", exclude_defaults=True, exclude_none=True)
    shown = experiment.model_dump(mode="json", include=always)
    return [
        (f"{name}:", ", ".join(f"{key}={value}" for key, value in _flatten(section)))
        for name in Experiment.model_fields
        if name != "seed" and (section := shown.get(name, {}) | changed.get(name, {}))
    ]


def _flatten(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, list) and value and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _flatten(item, f"{key}.{name}".lstrip("."))
    else:
        yield key, value
