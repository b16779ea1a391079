"""What a caller in Python says about a map, as plain keywords."""

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from typing import Any, TypedDict

import numpy as np

from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.simulations.errors import InputError


class MapFacts(TypedDict, total=False):
    """What a header does not say: each once, or as a list with an entry for each channel.

    Attributes:
        unit: K, mK, uK, uK_RJ or MJy/sr.
        ordering: ring or nested.
        frame: galactic (the default), ecliptic or equatorial.
        beam_arcmin: The FWHM of the map's beam.
        frequency_ghz: For converting uK_RJ and MJy/sr.
        columns: The columns or rows of T, QU or TQU: names, or numbers from 1.
        polarisation: cosmo (the default) or iau, whose U is flipped.
    """

    unit: str | Sequence[str] | None
    ordering: str | Sequence[str] | None
    frame: str | Sequence[str] | None
    beam_arcmin: float | Sequence[float] | None
    frequency_ghz: float | Sequence[float] | None
    columns: str | int | Sequence[str | int] | Sequence[Sequence[str | int]] | None
    polarisation: str | Sequence[str] | None


FACTS = tuple(MapFacts.__annotations__)
_NUMBERS = ("beam_arcmin", "frequency_ghz")


def options_from(facts: Mapping[str, Any], options: MapOptions = NO_OPTIONS) -> MapOptions:
    """The keywords of `MapFacts` as options, or else `options`. A value of None says nothing.

    Raises:
        InputError: For an unknown keyword, a value of the wrong kind, or both forms at once.
    """
    if unknown := [name for name in facts if name not in FACTS]:
        raise InputError(f"`{unknown[0]}` is no fact about a map; use {', '.join(FACTS)}.")
    if not isinstance(options, MapOptions):
        raise InputError(f'{options!r} is no MapOptions; give keywords, such as unit="uK".')
    lists = {name: _by_channel(name, value) for name, value in facts.items() if value is not None}
    if lists and options != NO_OPTIONS:
        raise InputError("a map is described by MapOptions and by keywords; give only one of them.")
    return MapOptions.from_lists(**lists) if lists else options


def _by_channel(name: str, value: Any) -> list[Any]:
    values = _listed(value)
    if name == "columns":
        rows = values if any(map(_is_list, values)) else [values]
        return [tuple(_column(each) for each in _listed(row)) for row in rows]
    kind, words = (Real, "a number") if name in _NUMBERS else (str, "text")
    if not all(isinstance(each, kind) for each in values):
        raise InputError(f"`{name}` is {value!r}; give {words}, once or for each channel.")
    return [float(each) for each in values] if name in _NUMBERS else values


def _column(column: object) -> str | int:
    return int(column) if isinstance(column, Integral) else str(column)


def _listed(value: Any) -> list[Any]:
    return list(value) if _is_list(value) else [value]


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)
