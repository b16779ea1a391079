"""Finding a part by its name, and building it from its settings."""

import difflib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from itertools import accumulate
from typing import Any

from cmbforge.simulations.errors import InputError


@dataclass(frozen=True)
class Room:
    """A package in which each file that ends with `PART = Class` is a part of that file's name."""

    package: str
    kind: str
    """What its parts are called in a message, such as "sky model"."""

    def get(self, name: str) -> type | None:
        """The built-in part of that name, if there is one."""
        if name not in self._files:
            return None
        return getattr(import_module(f"{self.package}.{name}"), "PART", None)

    def find(self, name: str, *bases: type) -> type:
        """A built-in part, or the user's own class `package.module:Name`, which is imported.

        Raises:
            InputError: If there is no such class, or it derives from none of any `bases`.
        """
        part = load_plugin(name) if is_own(name) else self.get(name)
        if part is None:
            raise InputError(f"There is no {self.kind} '{name}': {nearest(name, self.names)}")
        if bases and not issubclass(part, bases):
            raise InputError(f"'{name}' is no {self.kind}: derive it from {_path_of(bases[0])}.")
        return part

    @property
    def names(self) -> list[str]:
        """Of all the built-in parts. It imports them."""
        return [name for name in self._files if self.get(name)]

    @cached_property
    def _files(self) -> list[str]:
        return [file.name for file in pkgutil.iter_modules(import_module(self.package).__path__)]


def is_own(name: str) -> bool:
    """Whether it names a class of the user's own, as `package.module:Name`."""
    return ":" in name


def nearest(word: str, choices: Iterable[str]) -> str:
    """The cure for a misspelt word: the closest choice, or all of them if none is close."""
    by_lower = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(word.lower(), by_lower, n=1)
    if close:
        return f"did you mean '{by_lower[close[0]]}'?"
    return f"use one of {', '.join(by_lower.values())}." if by_lower else "remove it."


def load_plugin(name: str) -> type:
    """Import a class, and build nothing. Its kind is for the caller to check before that."""
    try:
        plugin = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"'{name}' cannot be loaded ({error}): install its package, add its folder to "
            "PYTHONPATH, or run from that folder."
        ) from error
    if not isinstance(plugin, type):
        raise InputError(f"'{name}' is no class: name the class of a sky, a network or the like.")
    return plugin


def construct(
    factory: Callable[..., Any], offered: Mapping[str, Any], options: Mapping[str, Any]
) -> Any:
    """Call `factory` with the user's `options`, and with as much of `offered` as it asks for."""
    signature = inspect.signature(factory)
    takes_all = any(item.kind is item.VAR_KEYWORD for item in signature.parameters.values())
    own = [name for name in signature.parameters if name not in offered]
    for name in options:
        if name in offered or not (takes_all or name in own):
            raise InputError(f"{factory.__name__} has no option '{name}': {nearest(name, own)}")
        if name in own and (kind := _wanted(options[name], signature.parameters[name].default)):
            raise InputError(
                f"The option '{name}' of {factory.__name__} is {options[name]!r}: give {kind}."
            )
    wanted = {name: offered[name] for name in offered if takes_all or name in signature.parameters}
    try:
        return factory(**wanted, **options)
    except (TypeError, ValueError, RuntimeError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(
            f"{factory.__name__} cannot be built with the options {dict(options)}: {error}"
        ) from error


def _path_of(base: type) -> str:
    """By the outermost subpackage that has it: torch.nn.Module, not torch.nn.modules.module."""
    _, *packages = accumulate(base.__module__.split("."), "{}.{}".format)
    package = next(each for each in packages if base.__name__ in vars(import_module(each)))
    return f"{package}.{base.__name__}"


def _wanted(value: Any, default: Any) -> str | None:
    """What an option should be, if Python would take `value` for something that it does not say."""
    if isinstance(default, bool):
        return None if value in (True, False, None) else "true or false"
    return "a number" if isinstance(default, int | float) and isinstance(value, bool) else None
