"""The one reader of tables: spectra, beams and parameters, as text or FITS."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from cmbforge.platform.files.fits import is_fits
from cmbforge.platform.files.table_formats import Table, read_fits_table, read_text_table
from cmbforge.platform.files.table_names import (
    BEAM_NAMES,
    FILE_NAMES,
    MAP_ENDINGS,
    MULTIPOLE_NAMES,
    SKY_NAMES,
    SPECTRUM_NAMES,
    plain_name,
    stated_kind,
)
from cmbforge.platform.limits import MAX_TABLE_BYTES, check_file, check_lmax
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.units import parse_unit


@dataclass(frozen=True)
class ParameterTable:
    """One row a map. `files` are as written; `sky` is None where the table has no such column."""

    files: list[str]
    sky: list[str] | None
    names: list[str]
    values: Array  # (row, parameter)


def read_spectra(path: Path | str, kind: Literal["Cl", "Dl"], lmax: int) -> dict[str, Array]:
    """Those of TT, EE, BB and TE that a table holds, as C_ℓ in µK², each `(lmax + 1,)`.

    `kind` says what the file holds: C_ℓ, or D_ℓ = ℓ(ℓ + 1) C_ℓ / 2π. Values are in µK² unless a
    column states its unit. Multipoles below the table's first are zero.
    """
    table = _read_table(Path(path))
    first, columns = _by_multipole(table, lmax, SPECTRUM_NAMES, "TT, EE, BB or TE")
    ell = np.arange(lmax + 1)
    to_cl = np.ones(lmax + 1)
    if kind == "Dl":
        to_cl = np.divide(2 * np.pi, ell * (ell + 1), out=np.zeros(lmax + 1), where=ell > 0)
    spectra = {}
    for name, column in columns.items():
        if stated_kind(table.name(column)) not in (None, kind):
            raise InputError(
                f"{table.path} has a column named {table.name(column)}, but is said to hold "
                f"{kind}; correct the kind or the header."
            )
        values = np.pad(table.numbers(column, lmax + 1 - first), (first, 0))
        spectra[name] = values * to_cl * _to_microkelvin_squared(table, column)
    _check_physical(spectra, table.path)
    return spectra


def read_beam(path: Path | str, lmax: int) -> Array:
    """The beam's b_ℓ for temperature and polarisation, `(2, lmax + 1)`; one column serves both."""
    table = _read_table(Path(path))
    first, columns = _by_multipole(table, lmax, BEAM_NAMES, "T and P")
    chosen = [columns.get(field, next(iter(columns.values()))) for field in "TP"]
    values = [table.numbers(column, lmax + 1 - first) for column in chosen]
    beam = np.pad(values, ((0, 0), (first, 0)), constant_values=1)
    if not (0.5 < beam[0, :3].max() < 1.5 and np.abs(beam).max() < 1.5):
        raise InputError(f"{path} is not a beam that starts near 1; give b_ℓ normalised to 1.")
    return beam


def read_parameters(path: Path | str) -> ParameterTable:
    """A CSV with a header: a column of file names, optionally `sky`, and numeric parameters.

    Columns of remarks are skipped.
    """
    table = _read_table(Path(path))
    if table.names is None:
        raise InputError(f"{path} has no header; add a first line such as 'file,sky,tau'.")
    named = [column for column, name in enumerate(table.names) if name]
    files = _only(table, named, FILE_NAMES)
    if files is None:
        first_row = table.rows[0]
        files = next((i for i in named if first_row[i].lower().endswith(MAP_ENDINGS)), None)
    sky = _only(table, named, SKY_NAMES)
    parameters = [i for i in named if i not in (files, sky) and not table.is_remark(i)]
    if files is None or not parameters:
        raise InputError(
            f"{path} has the columns {', '.join(table.names)}; it needs one named 'file' and "
            "one for each parameter."
        )
    names = [table.names[column] for column in parameters]
    file_names = [name.replace("\\", "/") for name in table.texts(files)]
    are_maps = [name.lower().endswith(MAP_ENDINGS) for name in file_names]
    if any(are_maps) and not all(are_maps):
        row = are_maps.index(False)
        raise InputError(
            f"line {table.lines[row]} of {path} names '{file_names[row]}', which is not a FITS or "
            ".npy file; correct or remove that line."
        )
    for what, items in (("column", names), ("file", file_names)):
        distinct, counts = np.unique(items, return_counts=True)
        if counts.max() > 1:
            raise InputError(f"{path} repeats the {what} {distinct[counts.argmax()]}; keep one.")
    values = np.stack([table.numbers(column) for column in parameters], axis=1)
    # Spreadsheets write the id 12 as 12.0 in some rows, which must not part one sky in two.
    skies = None if sky is None else [name.removesuffix(".0") for name in table.texts(sky)]
    return ParameterTable(file_names, skies, names, values)


def _read_table(path: Path) -> Table:
    check_file(path, MAX_TABLE_BYTES)
    return read_fits_table(path) if is_fits(path) else read_text_table(path)


def _only(table: Table, columns: list[int], names: set[str]) -> int | None:
    """The one column with any of these names."""
    found = [column for column in columns if plain_name(table.name(column)) in names]
    if len(found) > 1:
        repeated = " and ".join(map(table.name, found))
        raise InputError(f"{table.path} has both the columns {repeated}; keep one.")
    return found[0] if found else None


def _by_multipole(
    table: Table, lmax: int, known: dict[str, set[str]], expected: str
) -> tuple[int, dict[str, int]]:
    """The first multipole, and the column of each known quantity."""
    check_lmax(lmax)
    every = list(range(len(table.rows[0])))
    if table.names is None:
        # Beyond one column of values, CAMB, CLASS, healpy and Planck each have their own order.
        multipoles = 0 if len(every) == 2 else None
        columns = {next(iter(known)): every[-1]} if len(every) <= 2 else {}
    else:
        multipoles = _only(table, every, MULTIPOLE_NAMES)
        found = {quantity: _only(table, every, names) for quantity, names in known.items()}
        columns = {quantity: column for quantity, column in found.items() if column is not None}
    if not columns:
        raise InputError(
            f"{table.path} does not say which column is which; give it a header line with "
            f"ell and {expected}."
        )
    first = _first_multipole(table, multipoles, lmax)
    if first + len(table.rows) <= lmax:
        raise InputError(
            f"{table.path} ends at ℓ = {first + len(table.rows) - 1}, short of lmax {lmax}; "
            "give a longer table or lower lmax."
        )
    return first, columns


def _first_multipole(table: Table, column: int | None, lmax: int) -> int:
    if column is None:
        if is_fits(table.path):
            return 0
        raise InputError(
            f"{table.path} has no column of multipoles, so it could start at ℓ = 0, 1 or 2; "
            "add one named ell."
        )
    first = table.numbers(column, 1)[0]
    if first not in (0, 1, 2):
        raise InputError(f"{table.path} starts at ℓ = {first:g}; give every ℓ from 0, 1 or 2.")
    ell = table.numbers(column, lmax + 1 - int(first))
    if (jumps := np.flatnonzero(np.diff(ell) != 1)).size:
        raise InputError(
            f"{table.path} goes from ℓ = {ell[jumps[0]]:g} to {ell[jumps[0] + 1]:g}; give every "
            "ℓ once and in order, without binning."
        )
    return int(first)


def _to_microkelvin_squared(table: Table, column: int) -> float:
    stated = table.unit(column)
    if stated is None:
        return 1.0
    unit = parse_unit(stated, squared=True)
    if unit is None or unit.kind != "thermodynamic":
        raise InputError(f"{table.path} has the unit '{stated}'; give spectra in uK^2 (CMB).")
    return unit.scale**2


def _check_physical(spectra: dict[str, Array], path: Path) -> None:
    for name, values in spectra.items():
        if name != "TE" and values.min() < 0:
            raise InputError(
                f"{name} in {path} is negative at ℓ = {np.argmax(values < 0)}; give a theory "
                "spectrum, and check the order of the header's names."
            )
    if {"TT", "EE", "TE"} <= spectra.keys():
        excess = spectra["TE"] ** 2 > 1.001 * spectra["TT"] * spectra["EE"]
        if excess.any():
            raise InputError(
                f"TE² exceeds TT × EE in {path} at ℓ = {excess.argmax()}, which no sky can do; "
                "check the order of the header's names."
            )
