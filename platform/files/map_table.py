"""The HEALPix map that a FITS file holds."""

import os
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from math import isqrt
from pathlib import Path
from typing import Any, Self

import numpy as np

from cmbforge.platform.files.fits import explaining_damage, open_tables
from cmbforge.platform.files.limits import check_map_nside
from cmbforge.platform.files.tables import read_beam
from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.errors import InputError

_SMALL_FILE = 2**24  # bytes: beyond this, the header is a small part of the work
_CARD = 80  # bytes
# The keywords that shape a table or are read here. Dates, seeds and checksums may differ.
_MATTERS = re.compile(
    rb" *+(SIMPLE|XTENSION|BITPIX|NAXIS|[PG]COUNT|GROUPS|TFIELDS|T[A-Z]+\d|Z|END|HIERARCH|CONTINUE"
    rb"|NSIDE|ORDERING|COORDSYS|POL|BUNIT|BAD_DATA|FWHM|BEAM|FREQ)",
    re.IGNORECASE,
)
_BY_MULTIPOLE = r"L|ELL|MULTIPOLE|GRADIENT|CURL|EE|BB|TE|[CDB]_?(L|ELL)(_.*)?|.*BEAM|.*C_L"
_BEAM_COLUMNS = {"INT_BEAM", "POL_BEAM", "BEAM"}
_IN_GHZ = {"hz": 1e-9, "mhz": 1e-3, "ghz": 1, "thz": 1e3}


@dataclass(frozen=True)
class BeamTable:
    """The b_ℓ that follows a map in its file, as in Planck's. Like tables are parsed once."""

    content: bytes
    path: Path = field(compare=False)

    def read(self, lmax: int) -> Array:
        """For temperature and polarisation, `(2, lmax + 1)`."""
        return _read_beam(self, lmax)


@lru_cache(maxsize=64)
def _read_beam(table: BeamTable, lmax: int) -> Array:
    return read_beam(table.path, lmax)


@dataclass(frozen=True)
class MapTable:
    """Its size is checked from the header alone. Columns go by their names in upper case."""

    path: Path
    nside: int
    header: Any
    keyword: Callable[[str], str | None]
    """A header value as text, or None where it is absent or a placeholder."""
    columns: dict[str, int]
    """The number of each column of values."""
    pixel_column: int | None
    rows: Callable[[], Any]
    beam_content: Callable[[], bytes | None]

    @classmethod
    def of(cls, path: Path, table: Any, later: Iterator[Any]) -> Self:
        """From astropy's table and the `later` ones in its file. InputError if it is no map."""
        columns = {name.strip().upper(): n for n, name in enumerate(table.columns.names)}
        pixel_column = columns.pop("PIXEL", None)
        if not columns:
            raise InputError(f"{path} has no column of values; give a HEALPix map.")
        _require_map([*columns], table.header, path)
        first = table.columns[min(columns.values())]
        count = table.header["NAXIS2"] * getattr(first.format, "repeat", 1)
        nside = _nside(table.header, count if pixel_column is None else None, path)
        beam = cache(partial(_beam_among, later))
        header = table.header
        keyword = cache(partial(_keyword, header))
        return cls(path, nside, header, keyword, columns, pixel_column, lambda: table.data, beam)

    def unit(self, name: str) -> str | None:
        """A column's TUNIT, or else the table's BUNIT, as written."""
        return self.keyword(f"TUNIT{self.columns[name] + 1}") or self.keyword("BUNIT")

    def beam_arcmin(self) -> float | None:
        """The beam's FWHM, only if its card names a unit: some codes write degrees, some arcmin."""
        header = self.header
        for name in ("FWHM", "BEAMFWHM", "BEAMSIZE", "BEAM"):
            if self.keyword(name) and isinstance(header[name], int | float) and header[name] >= 0:
                for unit, arcmin in (("arcmin", 1), ("deg", 60)):
                    if unit in header.comments[name].lower():
                        return float(header[name] * arcmin)
        return None

    def beam_table(self) -> BeamTable | None:
        """The table of b_ℓ that follows the map in its file, if one does."""
        content = self.beam_content()
        return None if content is None else BeamTable(content, self.path)

    def frequency_ghz(self) -> float | None:
        """From FREQ, as 143, '030' or '94 GHz'. A bare number beyond any band is in Hz."""
        name = "FREQ" if self.keyword("FREQ") else "FREQUENC"
        match = re.fullmatch(
            r"(\d+\.?\d*(?:e\+?\d+)?) *([mgt]?hz)?", str(self.keyword(name)).lower()
        )
        if not match or not float(match[1]):
            return None
        in_comment = re.search(r"\b[mgt]?hz\b", self.header.comments[name].lower())
        bare = "hz" if float(match[1]) > 1e6 else "ghz"
        return float(match[1]) * _IN_GHZ[match[2] or (in_comment[0] if in_comment else bare)]

    def values(self, name: str) -> Array:
        """One column over the whole sky, float32 in the file's order, NaN where it is left out."""
        with np.errstate(over="ignore"):
            values = self._column(self.columns[name], np.float32)
        if self.keyword("BAD_DATA") and isinstance(bad := self.header["BAD_DATA"], int | float):
            values[values == np.float32(bad)] = np.nan
        if self.pixel_column is None:
            return values
        pixels = self._column(self.pixel_column, np.int64)
        sky = np.full(cell_count(self.nside), np.nan, np.float32)
        if np.any((pixels < 0) | (pixels >= sky.size)) or np.any(np.diff(np.sort(pixels)) == 0):
            raise InputError(
                f"the PIXEL column of {self.path} repeats pixels or does not fit NSIDE = "
                f"{self.nside}; correct the header or write the map again."
            )
        sky[pixels] = values
        return sky

    def _column(self, number: int, dtype: type) -> Array:
        rows = self.rows()
        return np.array(rows[rows.dtype.names[number]], dtype).ravel()


@dataclass(frozen=True)
class _Form:
    """All of a file but its values. Parsing a header takes longer than reading a small map."""

    cards: list[bytes | None]
    """All that comes before the rows, as `_cards` gives it."""
    size: int
    tail: bytes
    """All that comes after the rows and their padding."""
    dtype: np.dtype
    table: MapTable

    def fits(self, path: Path, size: int, cards: Callable[[int], list[bytes | None]]) -> bool:
        like = size == self.size and cards(len(self.cards)) == self.cards
        return like and _tail(path, len(self.tail)) == self.tail

    def table_of(self, path: Path) -> MapTable:
        count = int(self.table.keyword("NAXIS2") or 0)
        rows = partial(np.fromfile, path, self.dtype, count, offset=_CARD * len(self.cards))
        return replace(self.table, path=path, rows=cache(rows))


_recent_forms: deque[_Form] = deque(maxlen=32)  # one for each channel


@contextmanager
def open_map(path: Path) -> Iterator[MapTable]:
    """The first table of a file. Of a set of simulations with like headers, one is parsed."""
    with explaining_damage(path):
        size, cards = path.stat().st_size, cache(partial(_cards, path))
        if form := next(
            (each for each in _recent_forms.copy() if each.fits(path, size, cards)), None
        ):
            yield form.table_of(path)
            return
    with open_tables(path) as tables:
        if (extension := next(tables, None)) is None:
            raise InputError(
                f"{path} holds no table, so it is an image or a truncated file and not a "
                "HEALPix map; give a map such as healpy.write_map writes."
            )
        table = MapTable.of(path, extension, tables)
        yield table
        _remember(table, extension)


def _remember(table: MapTable, extension: Any) -> None:
    """Only a small, whole, uncompressed file whose rows are plain floats."""
    place, size = extension.fileinfo(), table.path.stat().st_size
    plain = extension.header["XTENSION"] == "BINTABLE" and all(
        column.format.format in "ED" and column.bscale is None and column.bzero is None
        for column in extension.columns
    )
    if not plain or place["file"].compression or size > _SMALL_FILE:
        return
    dtype = extension.columns.dtype.newbyteorder(">")
    if dtype.itemsize == table.header["NAXIS1"] and place["datLoc"] + extension.size <= size:
        cards = _cards(table.path, place["datLoc"] // _CARD)
        tail = _tail(table.path, max(0, size - place["datLoc"] - place["datSpan"]))
        beam = table.beam_content()
        bare = replace(table, rows=list, beam_content=lambda: beam)
        _recent_forms.appendleft(_Form(cards, size, tail, dtype, bare))


def _beam_among(tables: Iterator[Any]) -> bytes | None:
    for table in tables:
        if _BEAM_COLUMNS & {name.strip().upper() for name in table.columns.names}:
            return repr(table.columns.names).encode() + bytes(table.data.tobytes())
    return None


def _tail(path: Path, size: int) -> bytes:
    if not size:
        return b""
    with path.open("rb") as file:
        file.seek(-size, os.SEEK_END)
        return file.read()


def _cards(path: Path, count: int) -> list[bytes | None]:
    """A file's first cards, with None for those that do not matter."""
    with path.open("rb") as file:
        start = file.read(_CARD * count)
    return list(
        map(_if_it_matters, np.frombuffer(start, f"S{_CARD}", len(start) // _CARD).tolist())
    )


@lru_cache(maxsize=4096)
def _if_it_matters(card: bytes) -> bytes | None:
    return card if _MATTERS.match(card) else None


def _keyword(header: Any, name: str) -> str | None:
    assert _MATTERS.match(name.encode())
    text = str(header[name]).strip() if name in header else ""
    return None if text.lower() in ("", "none", "unknown", "n/a") else text


def _require_map(names: list[str], header: Any, path: Path) -> None:
    """Tables by multipole often carry the NSIDE of the map that they came from."""
    if {"REAL", "IMAG"} <= {name[:4] for name in names}:
        raise InputError(
            f"{path} holds harmonic coefficients a_ℓm, not a map; make one from them, as with "
            "healpy.alm2map and healpy.write_map."
        )
    by_multipole = any(re.fullmatch(_BY_MULTIPOLE, name) for name in names)
    from_anafast = "MAX-LPOL" in header or header.get("CREATOR") == "healpy"
    if (by_multipole or from_anafast) and "ORDERING" not in header and "PIXTYPE" not in header:
        raise InputError(
            f"{path} holds a spectrum or a beam, a row for each ℓ, not a map; give a HEALPix map."
        )


def _nside(header: Any, count: int | None, path: Path) -> int:
    """`count` is the number of values in a table of the whole sky."""
    stated = _keyword(header, "NSIDE")
    if stated is None and count is not None and count == cell_count(isqrt(count // 12)):
        stated = str(isqrt(count // 12))
    if stated is None or not stated.removesuffix(".0").isdecimal():
        raise InputError(
            f"{path} has no whole NSIDE in its header, so it is a spectrum or another table; "
            "give a HEALPix map."
        )
    nside = int(float(stated))
    check_map_nside(nside, path)
    if count not in (None, cell_count(nside)):
        raise InputError(
            f"{path} says NSIDE = {nside}, which needs {cell_count(nside)} pixels, but "
            f"its rows hold {count}; correct the header or write the map again."
        )
    return nside
