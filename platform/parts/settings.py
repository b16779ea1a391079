"""What the sections of an experiment file share."""

import re
from dataclasses import fields
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from cmbforge.platform.files.map_options import MapOptions
from cmbforge.simulations.parts import is_own, nearest


def _increasing(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("give [low, high] with low below high")
    return bounds


def _as_range(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value, value)


def _as_columns(value: Any) -> Any:
    """Names or numbers, in a list, alone or parted by commas, as text."""
    if isinstance(value, str):
        value = value.split(",")
    items = value if isinstance(value, list | tuple) else [value]
    if not items or any(type(item) not in (str, int) or not str(item).strip() for item in items):
        raise ValueError("list the columns, each as a name or a whole number")
    return tuple(str(item).strip() for item in items)


def _loses_a_boolean(given: Any, read: Any) -> bool:
    if isinstance(given, dict) and isinstance(read, dict):
        return any(map(_loses_a_boolean, given.values(), read.values(), strict=False))
    if isinstance(given, list | tuple):
        return any(map(_loses_a_boolean, given, read, strict=False))
    return isinstance(given, bool) and not isinstance(read, bool)


Lower = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
# The name of one of ours, in any case, or of the user's own class.
ModelName = Annotated[str, AfterValidator(lambda name: name if is_own(name) else name.lower())]
Columns = Annotated[tuple[str, ...], BeforeValidator(_as_columns)]
Bounds = Annotated[tuple[float, float], AfterValidator(_increasing)]
FixedOrBounds = Annotated[
    tuple[float, float],
    BeforeValidator(_as_range),
    AfterValidator(lambda pair: tuple(sorted(pair))),
]


class Section(BaseModel):
    """Settings that cannot change, and that refuse an unknown key."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self, *keys: str) -> list[str]:
        """Those of these keys that are not at their defaults, which a run's file spells out."""
        fields = type(self).model_fields
        return [key for key in keys if getattr(self, key) != fields[key].default]

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: Any) -> Any:
        """A null leaves a setting at its default, but only if there is such a setting."""
        if not isinstance(given, dict):
            return given
        known = cls.model_fields
        for key in given:
            if key not in known and cls.model_config["extra"] == "forbid":
                raise ValueError(f"there is no key '{key}'; {nearest(str(key), known)}")
        return {key: value for key, value in given.items() if value is not None or key not in known}

    @field_validator("*", mode="wrap")
    @classmethod
    def _keep_booleans(cls, given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        read = validate(given)
        if _loses_a_boolean(given, read):
            raise ValueError("give a number, not yes, no, true or false")
        return read


class File(Section):
    """A file, written as its path alone or as a section with what its header leaves out."""

    path: str

    @model_validator(mode="before")
    @classmethod
    def _accept_a_bare_path(cls, given: Any) -> Any:
        return {"path": given} if isinstance(given, str) else given


class HeaderSettings(Section):
    """What the header of a map or a mask may leave out."""

    ordering: Annotated[Literal["ring", "nested", "nest"], Lower] | None = None
    frame: str | None = None
    columns: Columns | None = None

    @property
    def options(self) -> MapOptions:
        """As the readers of maps take it."""
        return MapOptions(**self.model_dump(include={field.name for field in fields(MapOptions)}))


class MapFile(HeaderSettings, File):
    """A map, or a folder of them."""

    unit: str | None = None
    frequency_ghz: float | None = None
    polarisation: Annotated[Literal["cosmo", "iau"], Lower] | None = None


class TableFile(File):
    """A table by multipole, and the names of its columns if its header has none."""

    columns: Columns | None = None


class SpectrumFile(TableFile):
    """A table of C_ℓ or of D_ℓ."""

    kind: Literal["Cl", "Dl"]
    unit: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _require_the_kind(cls, given: Any) -> Any:
        if isinstance(given, str) or (isinstance(given, dict) and given.get("kind") is None):
            raise ValueError("say what the table holds, as {path: FILE, kind: Cl} or kind: Dl")
        if isinstance(given, dict):
            kind = re.sub(r"(?i)_?(ell|l|ℓ)$", "l", str(given["kind"]))
            return given | {"kind": kind.capitalize()}
        return given
