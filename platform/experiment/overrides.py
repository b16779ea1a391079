"""Overrides, as the command line or Python gives them, turned into plain settings."""

import math
import os
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
from pydantic import BaseModel

from cmbforge.platform.experiment.instrument import BY_FREQUENCY, TABLE_KEYS
from cmbforge.platform.experiment.merging import PATH_KEYS, Settings
from cmbforge.platform.experiment.yaml_text import parse_yaml
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Prior

type Overrides = Mapping[str, Any] | Iterable[str]
"""`{"key.path": value}`, or texts of the form `key.path=value`."""

_DEEPEST_KEY = 50
_TABLE_KEYS = ("spectrum", *TABLE_KEYS)
_NULLS = ("null", "~")


def override_layers(overrides: Overrides | None) -> list[Settings]:
    """The settings that each override lays over those before it."""
    if isinstance(overrides, Mapping):
        return [plain_settings(_nested(str(key), value)) for key, value in overrides.items()]
    return [
        _parse(text) for text in ([overrides] if isinstance(overrides, str) else overrides or ())
    ]


def plain_settings(settings: Mapping[str, Any]) -> Settings:
    """Settings given in Python, as a YAML file would give them."""
    return {name: _plain(value, (str(name),)) for name, value in settings.items()}


def _parse(override: str) -> Settings:
    if not isinstance(override, str):
        raise InputError(f"{override!r:.60} is no override: give {{'key.path': value}}.")
    key, _, text = (part.strip() for part in override.partition("="))
    if not key or not text or text.startswith("#"):
        raise InputError(
            f"'{override}' sets nothing: write --set key.path=value, with null to unset it."
        )
    name = key.rpartition(".")[2]
    literal = name in PATH_KEYS and text[0] not in "{['\"" and text.lower() not in _NULLS
    return _nested(key, text if literal else parse_yaml(text, f"--set {key}", name))


def _nested(key: str, value: Any) -> Settings:
    first, *others = key.split(".", _DEEPEST_KEY)
    for name in reversed(others):
        value = {name: value}
    return {first: value}


def _as_file(value: Any, keys: tuple[str, ...]) -> Any:
    """What stands for an array that is given in place of a file's path; otherwise None."""
    *_, parent, name = "", *keys
    takes_file = name in PATH_KEYS or name == "mask"
    if keys[0] not in ("sky", "instrument") or "options" in keys or not takes_file:
        return None
    setting = parent if name == "path" else name
    is_table = setting in _TABLE_KEYS
    if not (_holds_numbers(value) or (is_table and name == "path" and isinstance(value, Mapping))):
        return None
    from cmbforge.platform.experiment.array_files import map_file, table_file

    place = ".".join(keys).removesuffix(".path")
    if name == "half_rings":
        return [map_file(half, place) for half in value]
    by_multipole = setting not in BY_FREQUENCY
    path = table_file(value, place, by_multipole) if is_table else map_file(value, place)
    return path if name == "path" else {"path": path}


def _holds_numbers(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and (isinstance(value[0], Real) or _holds_numbers(value[0]))
    return getattr(value, "ndim", 0) > 0


def _plain(value: Any, keys: tuple[str, ...]) -> Any:
    place = ".".join(keys)
    if len(keys) > 2 * _DEEPEST_KEY:
        raise InputError(f"{keys[0]} holds itself: give plain settings.")
    if file := _as_file(value, keys):
        return file
    match value:
        case np.generic() | np.ndarray() if not hasattr(value, "unit"):
            return _plain(value.tolist(), keys)
        case float() if not math.isfinite(value):
            raise InputError(f"{place} is {value}: give a finite number.")
        case None | bool() | int() | float() | str():
            return value
        case os.PathLike():
            return os.fspath(value)
        case type():
            return f"{value.__module__}:{value.__qualname__}"
        case BaseModel():
            return value.model_dump(mode="json", exclude_none=True)
        case Prior():
            raise InputError(
                f"{place} is an object, which a store cannot record: give (low, high), or its kind "
                "and its values, as in {'normal': (mean, sigma)}."
            )
        case Mapping():
            return {
                _plain(name, keys): _plain(item, (*keys, str(name))) for name, item in value.items()
            }
        case list() | tuple() | range():
            return [_plain(item, keys) for item in value]
    raise InputError(
        f"{place} cannot be a {type(value).__name__}: give a number, text, a path, or a list or "
        "dict of them."
    )
