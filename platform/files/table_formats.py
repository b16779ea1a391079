"""Tables from text and FITS files."""

import csv
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from cmbforge.platform.files.fits import is_fits, is_map_name, open_tables
from cmbforge.platform.files.limits import MAX_TABLE_BYTES, check_file
from cmbforge.platform.files.raw_table import RawTable, has_decimal_commas, parse_number
from cmbforge.platform.files.table_names import (
    REMARK_NAMES,
    header_likeness,
    plain_name,
)
from cmbforge.simulations.errors import InputError

Lines = dict[int, str]

_DELIMITERS = ";\t,|"
_QUOTED = rf'(?<![^{_DELIMITERS}\s])"(?:[^"]++|"")*+"(?![^{_DELIMITERS}\s])'
_RECORD = re.compile(rf'[ \t]*#.*\n?|(?:[^"\n]++|{_QUOTED}|")*+\n?')
_WORD = re.compile(rf"{_QUOTED}|\S+(?: +[\[(][^\])]*[\])]\S*)?")  # a unit stays with its name
_TRAILING_COMMENT = re.compile(rf"({_QUOTED})|\s#\s.*")
_COMMENT_MARK = re.compile(r"^\s*#+ *(?i:columns? *: *)?")


def read_table(path: Path) -> RawTable:
    """A FITS file's table that is no map, or a text table."""
    return _read_fits(path) if is_fits(path) else _read_text(path)


def _read_fits(path: Path) -> RawTable:
    """Each column's unit follows its name, in brackets."""
    with open_tables(path) as extensions:
        tables = [
            table
            for table in extensions
            if table.size and not {"ORDERING", "PIXTYPE"} & set(table.header)
        ]
        if not tables:
            raise InputError(
                f"{path} holds no table by multipole or frequency; give one, not a map or image."
            )
        table, *others = tables
        if any(other.columns.names == table.columns.names for other in others):
            raise InputError(f"{path} holds several like tables; save the one you mean by itself.")
        if table.size > MAX_TABLE_BYTES:
            raise InputError(
                f"The table in {path} is over the limit of {MAX_TABLE_BYTES / 1e6:g} MB; check "
                "that it is the file you meant."
            )
        names = [(column.name or "") + _bracketed(column.unit) for column in table.columns]
        columns = [np.ravel(table.data.field(number)).astype(str) for number in range(len(names))]
        if len({len(column) for column in columns}) != 1:
            raise InputError(f"The columns of {path} differ in length; give one value a row.")
        preamble = "\n".join(map(str, table.header.get("COMMENT", ())))
        preamble += _bracketed(table.header.get("BUNIT"))
    rows = np.char.strip(np.transpose(columns)).tolist()
    return RawTable(path, names, rows, list(range(1, len(rows) + 1)), preamble)


def _bracketed(unit: str | None) -> str:
    # HEALPix writes '^2' or 'unknown^2' for a map that had no unit.
    return "" if re.fullmatch(r"(?i)(unknown)?[\s-]*(\^2|squared)?", unit or "") else f" [{unit}]"


def _read_text(path: Path) -> RawTable:
    """A UTF-8 table, parted by spaces, tabs, commas, semicolons or bars.

    The header stands before the first row of data and has a name for each column, whether or not
    it starts with #. Titles above it are skipped; below it, only comments are.
    """
    check_file(path, MAX_TABLE_BYTES)
    try:
        lines = dict(_records(path.read_text(encoding="utf-8-sig")))
    except (UnicodeDecodeError, OSError) as error:
        raise InputError(f"{path} cannot be read as text; save it as UTF-8 text or CSV.") from error
    body = {number: line for number, line in lines.items() if not line.lstrip().startswith("#")}
    if not body:
        raise InputError(f"{path} holds no rows of data; check that it is the file you meant.")
    try:
        readings = {mark: _parse(path, lines, body, mark) for mark in _delimiters(body)}
    except csv.Error as error:
        raise InputError(f"{path} is not a table ({error}); save it as CSV.") from error
    # Remarks can hold a second delimiter. The header fits the rows only under the true one.
    delimiter = max(readings, key=lambda mark: header_likeness(readings[mark].header or [])[0] > 0)
    if delimiter == "\t" and _is_ragged(readings["\t"]) and not _is_ragged(readings[None]):
        delimiter = None  # as many tabs as it takes to line the columns up
    return _squared(readings[delimiter], delimiter)


def _records(text: str) -> Iterator[tuple[int, str]]:
    """The lines that say something, by number. A quoted cell may run over several."""
    number = 1
    for match in _RECORD.finditer(text):
        lines = match[0].rstrip("\n").split("\n")
        if len(lines) > 1 and all(map(_lists_a_map, lines)):  # rows between two stray quotes
            yield from enumerate(lines, number)
        elif match[0].strip().strip(_DELIMITERS + '" -=:+`'):
            yield number, " ".join(lines)
        number += match[0].count("\n")


def _lists_a_map(line: str) -> bool:
    cells = re.split(rf'[{_DELIMITERS}\s"]', line)
    return any(map(is_map_name, cells)) and any(parse_number(c, False) is not None for c in cells)


def _delimiters(body: Lines) -> list[str | None]:
    """Those that most lines hold, and then None for white space."""
    lines = [re.sub(_QUOTED, "x", line).strip() for line in list(body.values())[-20:]]
    held = [mark for mark in _DELIMITERS if 2 * sum(mark in line for line in lines) > len(lines)]
    if held == [","] and re.search(r"\d +-?\d+,\d", lines[-1]):
        return [None, ","]  # columns parted by spaces, with decimal commas
    return [*held, None]


def _parse(path: Path, lines: Lines, body: Lines, delimiter: str | None) -> RawTable:
    """The header and the rows under one delimiter. The rows may still differ in length."""
    cells = {number: _split(line, delimiter) for number, line in body.items()}
    middle = list(body)[len(body) // 2]
    typical = cells[middle]
    start = _first_row(cells, len(typical))
    if start is None:
        return RawTable(path, None, [], [])
    above = {number: line for number, line in lines.items() if number < start}
    headers = [
        (number, names)
        for number in reversed(above)
        for names in _as_headers(above[number], delimiter)
        if len(_fitted(typical, names, delimiter)) == len(names)
        or (delimiter and len(_cells(body[middle], delimiter)) == len(names))
    ]
    place, header = max(headers, key=lambda pair: header_likeness(pair[1]), default=(0, None))
    numbers = [number for number in body if number >= (place + 1 if header else start)]
    for number in numbers:
        if header and delimiter and len(cells[number]) < len(header):  # a # in a remark, perhaps
            cells[number] = _cells(body[number], delimiter)
    rows = [_fitted(cells[number], header, delimiter) for number in numbers]
    return RawTable(path, header, rows, numbers, "\n".join(above.values()), place not in body)


def _first_row(cells: dict[int, list[str]], width: int) -> int | None:
    """The first line of data. A title may hold a number among its words, so numbers must lead."""
    possible = []
    for number, row in cells.items():
        numeric = sum(parse_number(cell, decimal_comma=True) is not None for cell in row)
        if 2 * numeric > max(len(row), width) or (
            any(map(is_map_name, row)) and (numeric or len(row) == width)
        ):
            return number
        if numeric and len(row) == width:
            possible.append(number)
    return min(possible, default=None)


def _as_headers(line: str, delimiter: str | None) -> Iterator[list[str]]:
    """The ways in which a line can be a row of names, which need not be parted as the data are."""
    line = _COMMENT_MARK.sub("", line)
    others = [mark for mark in _DELIMITERS if mark in line and mark != delimiter]
    for mark in (delimiter, *others):
        names = [name for name in _split(line, mark) if name or mark == delimiter]
        if any(names) and all(parse_number(name, decimal_comma=True) is None for name in names):
            yield names


def _split(line: str, delimiter: str | None) -> list[str]:
    return _cells(_TRAILING_COMMENT.sub(r"\1", line), delimiter)


def _cells(line: str, delimiter: str | None) -> list[str]:
    if delimiter is None or delimiter not in line:
        return [cell.strip('"') for cell in _WORD.findall(line)]
    cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _fitted(row: list[str], header: list[str] | None, delimiter: str | None) -> list[str]:
    """A row at the header's length, if they differ only in empty cells or in a last remark."""
    if not header or len(row) == len(header):
        return row
    width, last = len(header), plain_name(header[-1])
    if len(row) == width - 1 and (last in REMARK_NAMES or not header[-1]):
        return [*row, ""]
    if len(row) > width and (not any(row[width:]) or (last in REMARK_NAMES and not delimiter)):
        return [*row[: width - 1], " ".join(row[width - 1 :]).strip()]
    return row


def _is_ragged(table: RawTable) -> bool:
    return len({len(row) for row in table.rows}) != 1


def _squared(table: RawTable, delimiter: str | None) -> RawTable:
    """The table without its empty columns, once each row is seen to have every column."""
    path, header, rows = table.path, table.header, table.rows
    if not rows:
        raise InputError(f"{path} holds no rows of numbers; check that it is the file you meant.")
    width = len(header or rows[len(rows) // 2])
    for row, line in zip(rows, table.lines, strict=True):
        if len(row) != width:
            raise InputError(
                f"line {line} of {path} has {len(row)} values where the others have {width}; "
                "correct it, or start it with # if it is a comment."
            )
    used = [column for column, cells in enumerate(zip(*rows, strict=True)) if any(cells)]
    used = sorted({*used, *(column for column, name in enumerate(header or []) if name)})
    return replace(
        table,
        header=header and [header[column] for column in used],
        rows=[[row[column] for column in used] for row in rows],
        decimal_comma=delimiter != "," and has_decimal_commas(cell for row in rows for cell in row),
    )
