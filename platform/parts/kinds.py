"""Choosing the class of settings for a section that may describe one of several parts."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, get_args

from pydantic import BaseModel, BeforeValidator

from cmbforge.platform.parts.settings import File, Section
from cmbforge.simulations.parts import Room


@dataclass(frozen=True)
class Kind[Settings: Section]:
    """The skies, the noises or the foregrounds.

    Attributes:
        room: Where the built-in classes of settings are.
        plain: The settings of any other class, which is built from its `options`.
        choose: From a section as it was written to its class of settings.
    """

    room: Room
    plain: type[Settings]
    choose: Callable[[Mapping[str, Any]], type[Settings]]

    def named(self, name: object) -> type[Settings]:
        """The settings of the part that a `model` key names."""
        return self.room.get(str(name).lower()) or self.plain

    @cached_property
    def every(self) -> list[type[Settings]]:
        """All the classes of settings."""
        return [*map(self.named, self.room.names), self.plain]

    @property
    def validator(self) -> BeforeValidator:
        """For a field. It drops other parts' keys, which parents and old records leave behind."""

        def validate(given: Any) -> Any:
            if isinstance(given, str):  # a file's path, where one will do
                return self.choose({}).model_validate(given)
            if not isinstance(given, dict):
                return given
            own = {key: given[key] for key in given if key not in self._foreign(given)}
            return self.choose(given).model_validate(own)

        return BeforeValidator(validate)

    def stray_keys(self, given: Any) -> list[str]:
        """The keys of other parts that a section sets to anything but their defaults."""
        if not isinstance(given, dict):
            return []
        defaults = self._foreign(given)
        return [key for key in given if key in defaults and given[key] not in (None, defaults[key])]

    @property
    def file_keys(self) -> set[str]:
        """The keys that take a file's path, in any of the parts."""
        fields = (item for each in self.every for item in each.model_fields.items())
        return {key for key, field in fields if any(_files_among(field.annotation))}

    def _foreign(self, given: Mapping[str, Any]) -> dict[str, Any]:
        own = self.choose(given).model_fields
        fields = (item for each in self.every for item in each.model_fields.items())
        return {key: _plain(field.default) for key, field in fields if key not in own}


def _files_among(annotation: Any) -> Iterator[bool]:
    yield isinstance(annotation, type) and issubclass(annotation, File)
    for inner in get_args(annotation):
        yield from _files_among(inner)


def _plain(value: Any) -> Any:
    return value.model_dump(mode="json") if isinstance(value, BaseModel) else value
