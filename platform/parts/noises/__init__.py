"""A channel's `noise` section. Each file here is one kind, which the keys in `chosen_by` select."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, ClassVar

from pydantic import SerializeAsAny

from cmbforge.platform.parts.kinds import Kind
from cmbforge.platform.parts.own_classes import build_class
from cmbforge.platform.parts.settings import ModelName, Section
from cmbforge.platform.parts.site import Site
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.parts import Room

NOISE_CLASSES = Room("cmbforge.simulations.noise", "noise model")


class NoiseSettings(Section):
    """What every kind of noise gives."""

    chosen_by: ClassVar[tuple[str, ...]]
    """The keys that select it. A section has one such key, of all the kinds together."""
    is_finite: ClassVar[bool] = False
    """Whether its table is a set of maps, which are divided between the splits and reused."""

    def build(self, site: Site) -> tuple[Noise, ...]:
        """The models whose sum is the noise."""
        raise NotImplementedError

    def idle(self) -> Iterator[tuple[str, str]]:
        """Each of its own keys that does nothing where it stands, and why, with the cure."""
        yield from ()

    def check_fields(self, fields: str) -> None:
        """Raise ValueError if it does not suit maps of these fields."""

    @property
    def classes(self) -> list[str]:
        """The names of the classes that building it would look for."""
        return []


class PlainNoiseSettings(NoiseSettings):
    """A class that asks for any of `nside`, `lmax` and `fields`."""

    chosen_by = ("model",)
    model: ModelName
    options: dict[str, Any] = {}

    def build(self, site: Site) -> tuple[Noise, ...]:
        return (build_class(NOISE_CLASSES, self.model, Noise, site.offered, self.options),)  # type: ignore[type-abstract]

    @property
    def classes(self) -> list[str]:
        return [self.model]


def noise_keys() -> dict[str, type[NoiseSettings]]:
    """The keys of which a section takes one, with the kind that each selects."""
    return {key: kind for kind in NOISES.every for key in kind.chosen_by}


def _choose(given: Mapping[str, Any]) -> type[NoiseSettings]:
    keys = [key for key in noise_keys() if given.get(key)]
    if len(keys) > 1:
        raise ValueError(f"{' and '.join(keys)} exclude each other; keep one")
    return noise_keys()[keys[0] if keys else "sigma"]


NOISES: Kind[NoiseSettings] = Kind(Room(__name__, "noise"), PlainNoiseSettings, _choose)
AnyNoise = Annotated[SerializeAsAny[NoiseSettings], NOISES.validator]
