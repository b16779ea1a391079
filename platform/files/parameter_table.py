"""The table that lists a user's simulations: their files, skies and parameters."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cmbforge.platform.files.fits import is_map_name
from cmbforge.platform.files.map_options import SAME_BAND
from cmbforge.platform.files.raw_table import SKIP, RawTable
from cmbforge.platform.files.table_formats import read_table
from cmbforge.platform.files.table_names import FILE_NAMES, SKY_NAMES, plain_name
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError


@dataclass(frozen=True)
class ParameterTable:
    """One row a simulation."""

    files: list[tuple[str, ...]]
    """Each row's file, or its file for each channel, in the channels' order."""
    sky: list[str] | None
    """None where the table has no such column."""
    values: Array
    """`(row, parameter)`, in the order that the parameters were asked for."""
    others: dict[str, list[str]]
    """The remaining columns by name, as written: seeds, remarks, parameters with no prior."""


def read_parameters(
    path: Path | str,
    names: Sequence[str],
    *,
    columns: Sequence[str] | None = None,
    bands: Sequence[float | None] = (),
) -> ParameterTable:
    """A table with a column of files or one for each channel, optionally `sky`, and parameters.

    Only the parameters in `names` must be numbers. `columns` names the table's columns in order,
    where it has no header or one with other names. `bands` has each channel's frequency in GHz.
    """
    table = replace(read_table(Path(path)), setting="--table-columns").described(columns)
    if not any(table.names):
        raise InputError(
            f"{path} has no header; add a first line such as 'file,{','.join(names)}', or name "
            f"its {table.width} columns in order with {table.setting}."
        )
    files = _by_channel(table, _file_columns(table), bands)
    parameters = [_parameter_column(table, name) for name in names]
    sky = table.only([i for i, name in enumerate(table.names) if plain_name(name) in SKY_NAMES])
    others = {
        name: [row[column] for row in table.rows]
        for column, name in enumerate(table.names)
        if name and column not in (*files, *parameters, sky)
    }
    file_names = _file_names(table, files)
    values = np.stack([table.numbers(column) for column in parameters], axis=1)
    skies = None if sky is None else _ids(table.texts(sky))
    return ParameterTable(file_names, skies, values, others)


def _file_columns(table: RawTable) -> list[int]:
    named = {column: plain_name(name) for column, name in enumerate(table.names) if name}
    of_maps = [column for column in named if any(is_map_name(row[column]) for row in table.rows)]
    plain = [column for column in of_maps or named if named[column] in FILE_NAMES]
    numbered = [column for column in of_maps if re.search(r"\d", named[column])]
    prefixed = [column for column in of_maps if named[column].startswith(tuple(FILE_NAMES))]
    if plain:  # Beside `file`, `file2` is a channel and `file_mask` is not.
        return sorted({*plain, *set(numbered).intersection(prefixed)})
    if len(of_maps) == 1 or (of_maps and of_maps in (numbered, prefixed)):
        return of_maps
    raise InputError(
        f"{table.path} has the columns {', '.join(filter(None, table.names))}; it needs one named "
        "'file', or file1, file2 and so on for the channels: rename them, or name all in order "
        f"with {table.setting}."
    )


def _by_channel(table: RawTable, columns: list[int], bands: Sequence[float | None]) -> list[int]:
    """In the order that the numbers in their names show, as in file2 or file_143, if they do."""
    matches = [re.search(r"\d+(\.\d+)?", table.names[column]) for column in columns]
    numbers = np.array([float(match[0]) for match in matches if match])
    if len(set(numbers)) < len(columns):
        return columns
    order, frequencies = np.argsort(numbers), np.array(bands, float)
    if len(bands) == len(columns) and np.allclose(numbers[order], np.sort(frequencies), SAME_BAND):
        order = order[frequencies.argsort(kind="stable").argsort()]
    elif numbers.max() > len(columns):
        return columns
    return [columns[place] for place in order]


def _parameter_column(table: RawTable, name: str) -> int:
    """By the name itself, or else by one that differs in case or underscores, as n_s for ns."""
    exact = [column for column, own in enumerate(table.names) if own == name]
    loose = [column for column, own in enumerate(table.names) if _loose(own) == _loose(name)]
    column = table.only(exact or loose)
    if column is None:
        raise InputError(
            f"{table.path} has no column '{name}', only {', '.join(filter(None, table.names))}: "
            f"rename it, name all in order with {table.setting} ('{SKIP}' leaves one out), or "
            "change sky.priors."
        )
    return column


def _ids(cells: list[str]) -> list[str]:
    """Spreadsheets write 12 as 12.0, and 1200 as 1,200, which must not part one sky in two."""
    padded = [re.fullmatch(r"(\d+)(?:[.,]0+)?", cell) for cell in cells]
    grouped = [re.fullmatch(r"\d+|\d{1,3}([,.\s]\d{3})+", cell) for cell in cells]
    if all(grouped) and not all(padded):  # whether 12.000 is twelve shows in the other ids
        return [re.sub(r"\D", "", cell) for cell in cells]
    return [match[1] if match else cell for match, cell in zip(padded, cells, strict=True)]


def _loose(name: str) -> str:
    return re.sub(r"[\s_]", "", name).lower()


def _file_names(table: RawTable, columns: list[int]) -> list[tuple[str, ...]]:
    channels = [[name.replace("\\", "/") for name in table.texts(column)] for column in columns]
    for names in channels:
        for name, line in zip(names, table.lines, strict=True):
            if not is_map_name(name):
                raise InputError(
                    f"line {line} of {table.path} names '{name}', which is not a FITS or .npy "
                    "file; correct or remove that line."
                )
    ((name, count),) = Counter(name for names in channels for name in names).most_common(1)
    if count > 1:
        raise InputError(f"{table.path} repeats the file {name}; keep one.")
    return list(zip(*channels, strict=True))
