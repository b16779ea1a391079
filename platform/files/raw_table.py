"""A table as rows of cells, with line numbers for messages."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from cmbforge.platform.files.table_names import BRACKETED, MULTIPOLE_NAMES, plain_name
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

SKIP = "skip"
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([,.\s])\d{3}(?:\1\d{3})*(?!\1)[.,]\d+")


@dataclass(frozen=True)
class RawTable:
    """The cells of a table as text, before any column is given a meaning."""

    path: Path
    header: list[str] | None
    """The file's own names for its columns."""
    rows: list[list[str]]
    lines: list[int]
    preamble: str = ""
    """What the file says above its rows."""
    header_is_comment: bool = False
    decimal_comma: bool = False
    """Whether the table as a whole has them. A column may show by itself that it has."""
    given: list[str] | None = None
    """The user's names for its columns."""
    setting: str = "`columns`"
    """Where the user gives those names."""

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.rows[0])

    @property
    def names(self) -> list[str]:
        """One for each column, and empty for a column that has none."""
        return self.given or self.header or [""] * self.width

    def name(self, column: int) -> str:
        """What a message calls a column: its name, or else its number from 1."""
        return self.names[column] or f"column {column + 1}"

    def labels(self, column: int) -> list[str]:
        """What the user and the file call a column. Either may state a unit or a kind."""
        return [names[column] for names in (self.given, self.header) if names]

    def unit(self, column: int) -> str | None:
        """What stands in brackets after the column's name."""
        matches = map(BRACKETED.search, self.labels(column))
        return next((match[1] for match in matches if match), None)

    def described(self, columns: Sequence[str] | None) -> Self:
        """With `columns` as its names, in order. Fewer of them pick among the header's."""
        if columns is None:
            return self
        own, given = ([plain_name(name) for name in names] for names in (self.names, columns))
        if len(given) < self.width and all(name and name in own for name in given):
            kept = {*given, *MULTIPOLE_NAMES}
            picked = [name if plain_name(name) in kept else "" for name in self.names]
            return replace(self, given=picked)
        if len(given) != self.width:
            raise InputError(
                f"{self.path} has {self.width} columns, and {self.setting} names {len(given)}; "
                f"name each in order, with '{SKIP}' for one that is not to be read."
            )
        for column, name in enumerate(given):
            if name and name in own and name != own[column]:
                raise InputError(
                    f"{self.setting} has {columns[column]} as column {column + 1} of {self.path}, "
                    f"whose header has it as column {own.index(name) + 1}; leave that out, or "
                    "correct it or the header."
                )
        return replace(self, given=["" if name.lower() == SKIP else name for name in columns])

    def only(self, found: list[int]) -> int | None:
        """The one column among those `found` for a quantity, if there is any."""
        if len(found) > 1:
            raise InputError(
                f"{self.path} has both the columns {' and '.join(map(self.name, found))}; name "
                f"its columns in order with {self.setting}, with '{SKIP}' for those not meant."
            )
        return found[0] if found else None

    def texts(self, column: int) -> list[str]:
        """A column's cells. An empty one raises InputError."""
        for row, line in zip(self.rows, self.lines, strict=True):
            if not row[column]:
                raise InputError(
                    f"line {line} of {self.path} has no {self.name(column)}; fill it in."
                )
        return [row[column] for row in self.rows]

    def numbers(self, column: int, count: int | None = None) -> Array:
        """The first `count` values of a column, which must be finite."""
        values, decimal_comma = [], self._has_decimal_commas(column)
        for row, line in zip(self.rows[:count], self.lines, strict=False):
            value = parse_number(row[column], decimal_comma)
            if value is None or not math.isfinite(value):
                raise InputError(
                    f"line {line} of {self.path} has '{row[column]}' for {self.name(column)}; "
                    "write a plain finite number such as 1234.5."
                )
            values.append(value)
        return np.array(values)

    def glance(self, column: int) -> Array:
        """The first three values of a column, with NaN for what is no number."""
        decimal_comma = self._has_decimal_commas(column)
        return np.array([parse_number(row[column], decimal_comma) for row in self.rows[:3]], float)

    def _has_decimal_commas(self, column: int) -> bool:
        return self.decimal_comma or has_decimal_commas(row[column] for row in self.rows)


def parse_number(cell: str, decimal_comma: bool) -> float | None:
    """A cell's value, or None if it is no number."""
    text = _ungrouped(cell).lower()
    text = text.replace("−", "-").replace("d", "e")  # a typeset minus; Fortran's 1D-3
    if "_" in text:  # float would read the label 1_2 as twelve
        return None
    try:
        return float(text.replace(",", ".") if decimal_comma else text)
    except ValueError:
        return None


def has_decimal_commas(cells: Iterable[str]) -> bool:
    """Whether commas must be decimal: no number has a point, and one cannot be 1,234 grouped."""
    marked = (cell for cell in cells if "," in cell or "." in cell)
    certain = False
    for number in (_ungrouped(cell) for cell in marked if parse_number(cell, True) is not None):
        if "." in number:
            return False
        certain = certain or not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", number)
    return certain


def _ungrouped(cell: str) -> str:
    """Without its thousands separators, if a decimal mark after them shows what they are."""
    match = _GROUPED.fullmatch(cell)
    return cell.replace(match[1], "") if match else cell
