"""The `sky` section of an experiment file: what all models share. Each file here adds its keys."""

from collections.abc import Callable, Collection, Iterator
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, SerializeAsAny, field_validator, model_validator

from cmbforge.platform.files.limits import MAX_EXPERIMENT_NSIDE, MAX_LMAX
from cmbforge.platform.parts.kinds import Kind
from cmbforge.platform.parts.own_classes import find_class
from cmbforge.platform.parts.priors import PriorSetting, build_priors
from cmbforge.platform.parts.settings import ModelName, Section, Upper
from cmbforge.platform.parts.tables import Tables
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import Room, construct, is_own, nearest
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.skies import GaussianSky, LabelledSky, Sky, SkyTraits
from cmbforge.simulations.spectra.emulator import Mapper
from cmbforge.simulations.spectra.error_bars import ErrorBars

Errors = Callable[[], ErrorBars]

SKY_CLASSES = Room("cmbforge.simulations.skies", "sky model")
_FIRST_NAMES = ["ell_p", "ell_p_e", "ell_p_b", "tau", "amplitude", "r"]


class SkySettings(Section):
    """The keys of every sky. `docs/experiments.md` explains them."""

    model: ModelName = "cmb"
    fields: Annotated[Literal["T", "QU", "TQU"], Upper] = "T"
    nside: int = Field(default=16, ge=1, le=MAX_EXPERIMENT_NSIDE)
    lmax: int | None = Field(default=None, ge=2, le=MAX_LMAX)
    priors: dict[str, PriorSetting] = Field(min_length=1)
    nuisance: dict[str, PriorSetting] = {}

    bulky_tables: ClassVar[tuple[str, ...]] = ()
    """The groups of its tables that a store needs, and a trained model does not."""

    def build(self, tables: Tables, map: Mapper, count: int, errors: Errors) -> Sky | LabelledSky:
        """The model, for `count` skies in all. `map` may run what is dear in parallel.

        `errors` gives the experiment's, which say how accurate the model must be.
        """
        raise NotImplementedError

    def idle(self) -> Iterator[tuple[str, str]]:
        """Each of its own keys that does nothing where it stands, and why, with the cure."""
        yield from ()

    @property
    def reuses_files(self) -> bool:
        """Whether its skies come from files, which another store may divide differently."""
        return False

    @property
    def extra_seconds(self) -> float:
        """Roughly what one core takes over each sky, beyond the transforms to maps."""
        return 0.0

    @cached_property
    def traits(self) -> SkyTraits:
        """What the model says of itself. Unless `recall` has been called, it imports the class."""
        return SkyTraits.of(self._class)

    def recall(self, traits: SkyTraits | None) -> None:
        """Take the traits that a store or a model has on record, so that no code need be run."""
        if is_own(self.model):
            vars(self)["traits"] = traits or SkyTraits()

    @property
    def band_limit(self) -> int:
        """The highest multipole."""
        return self.lmax or 3 * self.nside - 1

    @property
    def parameters(self) -> Priors:
        """Of all that the sky is drawn at: the estimated parameters, and then the nuisances."""
        return build_priors(self.priors | self.nuisance)

    @property
    def _class(self) -> type:
        return find_class(SKY_CLASSES, self.model, GaussianSky, Sky, LabelledSky)

    def _require_among(self, allowed: Collection[str], kind: str = "") -> None:
        for name in self.priors | self.nuisance:
            if name not in allowed:
                kind = kind or f"the sky model '{self.model}'"
                raise InputError(f"'{name}' is no parameter of {kind}: {nearest(name, allowed)}")

    @field_validator("nside")
    @classmethod
    def _power_of_two(cls, nside: int) -> int:
        if nside & (nside - 1):
            raise ValueError(f"{nside} is not a power of two; use 16, 32, 64 and so on")
        return nside

    @field_validator("priors", "nuisance")
    @classmethod
    def _in_one_order(cls, priors: dict[str, Any]) -> dict[str, Any]:
        """Files that list the same priors in another order are the same experiment."""
        first = [name for name in _FIRST_NAMES if name in priors]
        return {name: priors[name] for name in [*first, *sorted(priors)]}

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        for name in self.priors.keys() & self.nuisance.keys():
            raise ValueError(f"{name} is in both priors and nuisance; keep one")
        return self


class PlainSkySettings(SkySettings):
    """A class that asks for any of `nside`, `lmax`, `fields` and `parameters`, a list of names."""

    options: dict[str, Any] = {}

    def build(self, tables: Tables, map: Mapper, count: int, errors: Errors) -> Sky | LabelledSky:
        offered: dict[str, Any] = {
            "nside": self.nside,
            "lmax": self.band_limit,
            "fields": self.fields,
        }
        if "parameters" not in self.options:
            offered["parameters"] = [*self.priors, *self.nuisance]
        sky: Sky | LabelledSky = construct(self._class, offered, self.options)
        return sky


SKIES: Kind[SkySettings] = Kind(
    Room(__name__, "sky model"),
    PlainSkySettings,
    lambda given: SKIES.named(given.get("model") or "cmb"),
)
AnySky = Annotated[SerializeAsAny[SkySettings], SKIES.validator]
