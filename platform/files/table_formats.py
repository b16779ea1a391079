"""Text and FITS tables as rows of cells, with line numbers for messages."""

import csv
import math
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cmbforge.platform.files.fits import open_tables
from cmbforge.platform.files.table_names import BRACKETED, header_likeness
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

_DELIMITERS = ";\t,|"


@dataclass(frozen=True)
class Table:
    path: Path
    names: list[str] | None
    rows: list[list[str]]
    lines: list[int]
    decimal_comma: bool = False

    def name(self, column: int) -> str:
        return self.names[column] if self.names else f"column {column + 1}"

    def unit(self, column: int) -> str | None:
        """What stands in brackets after the column's name."""
        match = BRACKETED.search(self.name(column))
        return match[1] if match else None

    def is_remark(self, column: int) -> bool:
        """Whether a column holds some text, and no cell of it starts like a number."""
        cells = [row[column] for row in self.rows]
        return any(cells) and not any(re.match(r"[-+−(.]*\d", cell) for cell in cells)

    def texts(self, column: int) -> list[str]:
        for row, line in zip(self.rows, self.lines, strict=True):
            if not row[column]:
                raise InputError(
                    f"line {line} of {self.path} has no {self.name(column)}; fill it in."
                )
        return [row[column] for row in self.rows]

    def numbers(self, column: int, count: int | None = None) -> Array:
        """The first `count` values of a column, which must be finite."""
        values = []
        for row, line in zip(self.rows[:count], self.lines, strict=False):
            value = _number(row[column], self.decimal_comma)
            if value is None or not math.isfinite(value):
                raise InputError(
                    f"line {line} of {self.path} has '{row[column]}' for {self.name(column)}; "
                    "write a plain finite number such as 1234.5."
                )
            values.append(value)
        return np.array(values)


def read_fits_table(path: Path) -> Table:
    """The first table of a FITS file, with each column's unit in brackets after its name."""
    with open_tables(path) as tables:
        table = next(tables, None)
        if table is None or not table.header["NAXIS2"] or "ORDERING" in table.header:
            raise InputError(f"{path} holds no table by multipole; give one, not a map or image.")
        names = [column.name + _bracketed(column.unit) for column in table.columns]
        columns = [np.ravel(table.data[column.name]).astype(str) for column in table.columns]
        rows = np.transpose(columns).tolist()
    return Table(path, names, rows, list(range(1, len(rows) + 1)))


def _bracketed(unit: str | None) -> str:
    # HEALPix writes '^2' or 'unknown^2' for a map that had no unit.
    return "" if re.fullmatch(r"(?i)(unknown)?\s*(\^2)?", unit or "") else f" [{unit}]"


def read_text_table(path: Path) -> Table:
    """A UTF-8 table, delimited by spaces, tabs, commas or semicolons.

    The header stands before the first row with numbers and has a name for each column, whether
    or not it starts with #. Titles above it are skipped; below it, only comments are.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except (UnicodeDecodeError, OSError) as error:
        raise InputError(f"{path} cannot be read as text; save it as UTF-8 text or CSV.") from error
    lines = {
        number: line
        for number, line in enumerate(text.splitlines(), start=1)
        if line.strip().strip(_DELIMITERS + '" -=')
    }
    body = [number for number, line in lines.items() if not line.lstrip().startswith("#")]
    if not body:
        raise InputError(f"{path} holds no rows of data; check that it is the file you meant.")
    delimiter = _delimiter([lines[number] for number in body[-20:]])
    cells = {number: _split(line, delimiter, path) for number, line in lines.items()}
    width = len(cells[body[len(body) // 2]])
    start = next((number for number in body if _is_data(cells[number], width)), None)
    if start is None:
        raise InputError(f"{path} holds no rows of numbers; check that it is the file you meant.")
    above = [number for number in lines if number < start and _is_header(cells[number], width)]
    header = max(above[::-1], key=lambda number: header_likeness(cells[number]), default=None)
    names = None if header is None else cells[header]
    numbers = [number for number in body if number > (header or start - 1)]
    for number in numbers:
        if len(cells[number]) != width:
            raise InputError(
                f"line {number} of {path} has {len(cells[number])} values where the others have "
                f"{width}; correct it, or start it with # if it is a comment."
            )
    rows = [cells[number] for number in numbers]
    return Table(path, names, rows, numbers, delimiter != "," and _has_decimal_commas(rows))


def _delimiter(lines: list[str]) -> str | None:
    """The first delimiter that most lines hold, or None for white space."""
    held = (mark for mark in _DELIMITERS if 2 * sum(mark in x.strip() for x in lines) > len(lines))
    delimiter = next(held, None)
    if delimiter == "," and re.search(r"\d +-?\d+,\d", lines[-1]):
        return None  # columns parted by spaces, with decimal commas
    return delimiter


def _split(line: str, delimiter: str | None, path: Path) -> list[str]:
    line = re.sub(r"\s+#\s.*", "", re.sub(r"^\s*#+ *", "", line))
    if delimiter is None or delimiter not in line:
        # A bracketed unit belongs to the name before it.
        return [cell.strip('"') for cell in re.findall(r"\S+(?: [\[(][^\])]*[\])])?", line)]
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}); save it as CSV.") from error
    return [cell.strip() for cell in cells]


def _is_data(cells: list[str], width: int) -> bool:
    """Whether a line is data and not a title, which may hold a number among its words."""
    numeric = sum(_number(cell, decimal_comma=True) is not None for cell in cells)
    return numeric == len(cells) or (numeric > 0 and len(cells) == width)


def _is_header(cells: list[str], width: int) -> bool:
    return len(cells) == width and all(_number(cell, decimal_comma=True) is None for cell in cells)


def _has_decimal_commas(rows: list[list[str]]) -> bool:
    """Whether commas must be decimal: no number has a point, and one cannot be 1,234 grouped."""
    numbers = [cell for row in rows for cell in row if _number(cell, True) is not None]
    grouped = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
    certain = any("," in cell and not grouped.fullmatch(cell) for cell in numbers)
    return certain and not any("." in cell for cell in numbers)


def _number(cell: str, decimal_comma: bool) -> float | None:
    text = cell.lower().replace("−", "-").replace("d", "e")  # a typeset minus; Fortran's 1D-3
    if "_" in text:  # float would read the label 1_2 as twelve
        return None
    try:
        return float(text.replace(",", ".") if decimal_comma else text)
    except ValueError:
        return None
