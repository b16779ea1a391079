"""A channel's response against frequency, from a table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from cmbforge.platform.files.map_options import check_frequency
from cmbforge.platform.files.raw_table import RawTable
from cmbforge.platform.files.table_formats import read_table
from cmbforge.platform.files.table_names import FREQUENCY, RESPONSE, plain_name, words_of
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.units import LIGHT_SPEED

MOST_NEGATIVE = 0.01  # of the response's sum: what a spectrometer's noise may leave below zero

_GHZ = {"ghz": 1, "hz": 1e-9, "khz": 1e-6, "mhz": 1e-3, "thz": 1e3}
_GHZ |= dict.fromkeys(["cm1", "1cm", "icm", "wavenumber"], LIGHT_SPEED * 1e-7)
_LENGTHS = {"wavelength", "lambda", "mm", "um", "μm", "micron", "microns"}


def read_bandpass(path: Path | str, columns: Sequence[str] | None = None) -> tuple[Array, Array]:
    """Rising frequencies in GHz, and the response at each, which is nowhere negative.

    `columns` names the table's columns in order. Two that have no names are taken in this order.
    """
    table = read_table(Path(path)).described(columns)
    if table.width < 2:
        raise InputError(f"{path} has one column; give two, of the frequency and the response.")
    found = [table.only(each.among(table.names)) for each in (FREQUENCY, RESPONSE)]
    if table.width == 2 and None in found:
        if table.header_is_comment and found == [None, None]:
            table = replace(table, header=None)
        found = [1, 0] if found[0] == 1 or found[1] == 0 else [0, 1]
    first, second = found
    if first is None or second is None or first == second:
        raise InputError(
            f"{path} does not say which column is which; name its {table.width} in order with "
            "`columns` ('skip' leaves one out), such as [frequency, response]."
        )
    frequencies = table.numbers(first) * _to_ghz(table, first)
    response = _response(table, second)
    if frequencies[0] > frequencies[-1]:
        frequencies, response = frequencies[::-1], response[::-1]
    if frequencies[0] < 0 or (np.diff(frequencies) < 0).any() or not np.ptp(frequencies):
        raise InputError(
            f"{table.name(first)} of {path} holds no frequencies in order; give one band, in two "
            "or more rows of GHz and response, or name the columns with `columns`."
        )
    try:
        check_frequency(np.average(frequencies, weights=response))
    except InputError as error:
        raise InputError(f"In {path}, {error}") from None
    return frequencies, response


def _to_ghz(table: RawTable, column: int) -> float:
    """By the unit in brackets, or else by one within the column's name."""
    unit = table.unit(column)
    words = {plain_name(unit)} if unit else words_of(" ".join(table.labels(column)))
    known = [_GHZ[word] for word in _GHZ if word in words]
    if not known and (unit or words & _LENGTHS):
        raise InputError(
            f"{table.name(column)} of {table.path} is not in GHz, another multiple of Hz or 1/cm; "
            "give frequencies in GHz."
        )
    return known[0] if known else 1


def _response(table: RawTable, column: int) -> Array:
    values = table.numbers(column)
    positive = values.clip(0)
    is_logarithmic = "db" in words_of(" ".join(table.labels(column)))
    if is_logarithmic or np.sum(positive - values) >= MOST_NEGATIVE * positive.sum():
        raise InputError(
            f"{table.name(column)} of {table.path} is zero, negative or in dB; give a linear "
            "response, with zero where the channel sees nothing."
        )
    return positive
