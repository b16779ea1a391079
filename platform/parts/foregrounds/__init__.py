"""An item of `instrument.foregrounds`. Each file here is one kind, which `model` selects."""

from typing import Annotated, Any

from pydantic import SerializeAsAny

from cmbforge.platform.parts.kinds import Kind
from cmbforge.platform.parts.own_classes import build_class
from cmbforge.platform.parts.priors import FixedOrPrior, build_priors, own_priors
from cmbforge.platform.parts.settings import ModelName, Section
from cmbforge.platform.parts.site import Site
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.galaxy import Foreground
from cmbforge.simulations.parts import Room, nearest

FOREGROUND_CLASSES = Room("cmbforge.simulations.galaxy", "foreground")


class ForegroundSettings(Section):
    """What every kind of foreground gives."""

    model: ModelName = "traced"

    def build(self, site: Site) -> Foreground:
        """The foreground, for all the channels."""
        raise NotImplementedError

    @property
    def classes(self) -> list[str]:
        """The names of the classes that building it would look for."""
        return [self.model]


class VaryingSettings(ForegroundSettings):
    """Of a foreground that brings priors of its own."""

    nuisance: dict[str, FixedOrPrior] = {}
    """In place of those."""

    def with_priors(self, foreground: Foreground) -> Foreground:
        """The same foreground, with `nuisance` among its priors."""
        for name in self.nuisance.keys() - foreground.nuisances.keys():
            cure = nearest(name, foreground.nuisances)
            raise InputError(f"'{name}' is no nuisance of {self.model}: {cure}")
        vars(foreground)["nuisances"] = foreground.nuisances | build_priors(self.nuisance)
        return foreground

    @property
    def classes(self) -> list[str]:
        return [self.model, *own_priors(self.nuisance.values())]


class PlainForegroundSettings(VaryingSettings):
    """A class that asks for any of `nside`, `lmax`, `fields` and `frequencies_ghz`."""

    options: dict[str, Any] = {}

    def build(self, site: Site) -> Foreground:
        offered = site.offered | {"frequencies_ghz": site.frequencies_ghz}
        foreground = build_class(FOREGROUND_CLASSES, self.model, Foreground, offered, self.options)  # type: ignore[type-abstract]
        return self.with_priors(foreground)


FOREGROUNDS: Kind[ForegroundSettings] = Kind(
    Room(__name__, "foreground"),
    PlainForegroundSettings,
    lambda given: FOREGROUNDS.named(given.get("model") or "traced"),
)
AnyForeground = Annotated[SerializeAsAny[ForegroundSettings], FOREGROUNDS.validator]
