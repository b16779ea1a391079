"""Classes of the user's own, named as `package.module:Name`."""

import difflib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from cmbforge.simulations.errors import InputError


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
        raise InputError(f"'{name}' is no class: name the class of a sky or of a network.")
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


def _wanted(value: Any, default: Any) -> str | None:
    """What an option should be, if Python would take `value` for something that it does not say."""
    if isinstance(default, bool):
        return None if value in (True, False, None) else "true or false"
    return "a number" if isinstance(default, int | float) and isinstance(value, bool) else None
