"""Tables by multipole, as text or FITS: the spectra of skies and of noise, beams and filters."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from cmbforge.platform.files.fits import is_fits
from cmbforge.platform.files.limits import check_lmax
from cmbforge.platform.files.raw_table import SKIP, RawTable
from cmbforge.platform.files.spectrum_units import (
    Doubt,
    Spectra,
    doubt_of_noise,
    doubt_of_sky,
    in_microkelvin,
)
from cmbforge.platform.files.table_formats import read_table
from cmbforge.platform.files.table_names import (
    ANY_SPECTRUM,
    BEAMS,
    MULTIPOLE,
    SPECTRA,
    TRANSFER,
    ColumnMeaning,
    as_dl,
    says_dl,
    stated_kind,
    words_of,
)
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

Kind = Literal["Cl", "Dl"]

# Far more noise than that hides the other scales from a network too.
_UNMEASURED = "about 10 times the sky's own power"
_MISSING_NOISE = f"{_UNMEASURED} for noise that is not measured there"
# In µK·arcmin. healpy writes FITS with no unit, and WMAP's noise in mK² looks like 0.5.
_DEEPEST_IN_TEXT, _DEEPEST_IN_FITS = 0.09, 0.9


def read_spectra(
    path: Path | str,
    kind: Kind,
    lmax: int,
    *,
    unit: str | None = None,
    columns: Sequence[str] | None = None,
    needed: Collection[str] = (),
) -> Spectra:
    """Those of a sky's TT, EE, BB and TE that a table holds, as C_ℓ in µK², each `(lmax + 1,)`.

    `kind` says what the file holds: C_ℓ, or D_ℓ = ℓ(ℓ + 1) C_ℓ / 2π. `unit` and `columns`, the
    names of its columns in order, say what the file does not. A table without one of the `needed`
    spectra is refused. Multipoles below the table's first are zero.
    """
    table = _open(path, columns)
    found = _spectrum_columns(table, needed)
    _require(table, found, needed)
    return _spectra(table, found, kind, lmax, unit, doubt_of_sky)


def read_noise_spectra(
    path: Path | str,
    kind: Kind,
    lmax: int,
    *,
    unit: str | None = None,
    columns: Sequence[str] | None = None,
    needed: Collection[str] = (),
) -> Spectra:
    """As `read_spectra`, for N_ℓ: it may be far fainter than a sky, but not absent at any ℓ."""
    table = _open(path, columns)
    found = _spectrum_columns(table, needed)
    if "BB" in needed and "EE" in found and _lacks_bb(table, found):
        names = [SKIP if n == found.get("BB") else x or SKIP for n, x in enumerate(table.names)]
        names[found["EE"]] = "EE=BB"
        raise InputError(
            f"{path} has no BB, which the noise of Q and U needs; add that column or, if B is as "
            f"noisy as E, give `columns: {names}`."
        )
    _require(table, found, needed)
    deepest = _DEEPEST_IN_FITS if is_fits(table.path) else _DEEPEST_IN_TEXT
    doubt = partial(doubt_of_noise, deepest_uk_arcmin=deepest)
    spectra = _spectra(table, found, kind, lmax, unit, doubt)
    for name in needed:
        if (first := 2 + np.argmax(spectra[name][2:] > 0)) > 2:
            raise InputError(
                f"{name} in {path} is zero below ℓ = {first}, which would leave the largest scales "
                f"free of noise; give their noise or, if they are not measured, {_UNMEASURED}."
            )
        if not spectra[name][2:].all() and any(spectra[other][2:].any() for other in needed):
            raise InputError(
                f"{name} in {path} is zero at ℓ = {2 + spectra[name][2:].argmin()}, which would be "
                f"free of noise; give its noise or, if it is not measured, {_UNMEASURED}."
            )
    return spectra


def _lacks_bb(table: RawTable, found: Mapping[str, int]) -> bool:
    return "BB" not in found or (
        not table.glance(found["BB"]).any() and bool(table.glance(found["EE"]).any())
    )


def read_beam(path: Path | str, lmax: int, *, columns: Sequence[str] | None = None) -> Array:
    """The beam's b_ℓ for temperature and polarisation, `(2, lmax + 1)`; one column serves both.

    `columns` names the table's columns in order. A map's FITS file may hold the table.
    """
    table = _open(path, columns)
    if not any(table.names):
        # A further column near 1 is another beam, of who knows what. Any other is an error bar.
        further = [table.glance(column) for column in range(2, table.width)]
        if not any(map(_starts_near_one, further)):
            table = replace(table, given=["ell", "T"][-table.width :] + [""] * len(further))
    found = _find(table, BEAMS)
    if not found:
        raise _unnamed(table, "[ell, T, P], where T and P are b_ℓ and not its square")
    first = _first_multipole(table, lmax, at_zero=table.glance(min(found.values()))[0] == 1)
    read = [table.numbers(column, lmax + 1 - first) for column in found.values()]
    beams = [values for values in read if values.any()] or read  # an unused column holds zeros
    if not all(_starts_near_one(values[:3]) and np.abs(values).max() < 1.5 for values in beams):
        raise InputError(f"{path} is not a beam that starts near 1; give b_ℓ normalised to 1.")
    return np.pad([beams[0], beams[-1]], ((0, 0), (first, 0)), constant_values=1)


def read_transfer_function(
    path: Path | str, lmax: int, *, columns: Sequence[str] | None = None
) -> Array:
    """A filter's factor at each ℓ for temperature and polarisation, `(2, lmax + 1)`.

    One column serves both, and below its first row it stays as it is there. `columns` names the
    table's columns in order.
    """
    table = _open(path, columns)
    found = list((_find(table, BEAMS) or _find(table, {"both": TRANSFER})).values())
    if not found and table.width == 2:
        found = [0 if MULTIPOLE.among(table.names) == [1] else 1]
    if not found:
        raise _unnamed(table, "[ell, T, P]")
    first = _first_multipole(table, lmax, at_zero=False, missing="the filter's factor there, or 0")
    read = np.array([table.numbers(column, lmax + 1 - first) for column in (found[0], found[-1])])
    if read.min() < 0 or read.max() >= 1.5 or not read[:, 2 - first :].any(axis=1).all():
        raise InputError(
            f"{path} has values from {read.min():g} to {read.max():g} up to lmax, or a column of "
            "zeros; give the share of the signal that the filter keeps, from 0 to about 1."
        )
    return np.pad(read, ((0, 0), (first, 0)), "edge")


def _starts_near_one(values: Array) -> bool:
    return bool(0.5 < values.max() < 1.5)


def _open(path: Path | str, columns: Sequence[str] | None) -> RawTable:
    table = read_table(Path(path))
    table = replace(table, header=table.header and [*map(as_dl, table.header)])
    if table.header_is_comment:
        # A comment can have as many words as there are columns, and yet name none of them.
        multipoles = [table.glance(column) for column in MULTIPOLE.among(table.names)]
        if not any(np.all(ell == ell.round()) and np.all(ell[1:] > ell[:-1]) for ell in multipoles):
            table = replace(table, header=None)
    return table.described(columns)


def _find(table: RawTable, quantities: Mapping[str, ColumnMeaning]) -> dict[str, int]:
    found = {name: table.only(each.among(table.names)) for name, each in quantities.items()}
    return {name: column for name, column in found.items() if column is not None}


def _spectrum_columns(table: RawTable, needed: Collection[str]) -> dict[str, int]:
    found = _find(table, SPECTRA)
    missing = ({"TT"} if set(needed) == {"TT"} else SPECTRA.keys()) - found.keys()
    for column, name in enumerate(table.names):
        pair = (2 * name if len(name) == 1 else name).upper()  # E is nearer to EE than to TE
        meant = get_close_matches(pair, missing, n=1, cutoff=0.66)
        if meant and column not in found.values():
            raise InputError(
                f"{table.path} has a column named '{name}'; with `columns`, name its columns in "
                f"order, and call that one {meant[0]} or '{SKIP}'."
            )
    if found:
        return found
    # Beyond one column of values, CAMB, CLASS, healpy and Planck each have their own order.
    lone = ANY_SPECTRUM.among(table.names)
    if table.width <= 2 and not any(table.names):
        lone = [table.width - 1]
    said = words_of(table.preamble)
    if len(lone) != 1 or ("tt" not in said and said & {"ee", "bb", "te"}):
        raise _unnamed(table, "[ell, TT, EE, BB, TE] for CAMB's total or lensed spectra")
    return {"TT": lone[0]}


def _unnamed(table: RawTable, example: str) -> InputError:
    return InputError(
        f"{table.path} does not say which column is which; name its {table.width} in order with "
        f"`columns` ('{SKIP}' leaves one out), such as {example}."
    )


def _require(table: RawTable, found: Mapping[str, int], needed: Collection[str]) -> None:
    for name in needed:
        if name not in found:
            raise InputError(
                f"{table.path} has no {name} column, which these maps need; add it or, if it is "
                "there under another name, name the columns in order with `columns`."
            )


def _spectra(
    table: RawTable, found: Mapping[str, int], kind: Kind, lmax: int, unit: str | None, doubt: Doubt
) -> Spectra:
    held = np.any([np.nan_to_num(table.glance(column), posinf=0) for column in found.values()], 0)
    first = _first_multipole(table, lmax, at_zero=held.tolist() == [False, False, True])
    _check_kind(table, found.values(), kind)
    ell = np.arange(lmax + 1)
    to_cl = np.ones(lmax + 1)
    if kind == "Dl":
        to_cl = np.divide(2 * np.pi, ell * (ell + 1), out=np.zeros(lmax + 1), where=ell > 0)
    spectra = {name: to_cl * _values(table, column, first, lmax) for name, column in found.items()}
    _check_signs(spectra, table.path)
    spectra = in_microkelvin(spectra, table, found, unit, doubt)
    _check_correlation(spectra, table.path)
    return spectra


def _values(table: RawTable, column: int, first: int, lmax: int) -> Array:
    """From ℓ = 0. Dividing by ℓ(ℓ + 1) often leaves NaN below ℓ = 2, where no sky is drawn."""
    start = 2 - first
    lowest = np.nan_to_num(table.glance(column)[:start], posinf=0).clip(0)
    rest = replace(table, rows=table.rows[start:], lines=table.lines[start:])
    return np.concatenate([np.zeros(first), lowest, rest.numbers(column, lmax - 1)])[: lmax + 1]


def _first_multipole(
    table: RawTable, lmax: int, *, at_zero: bool, missing: str = _MISSING_NOISE
) -> int:
    """It is 0, 1 or 2, and the rows go on from it to `lmax`.

    `at_zero` says that the values look as they do from ℓ = 0, for a table that has no multipoles.
    `missing` says what to write in rows that a table lacks at its start.
    """
    check_lmax(lmax)
    unnamed_pair = table.width == 2 and not any(table.names)
    column = 0 if unnamed_pair else table.only(MULTIPOLE.among(table.names))
    if column is None and not (at_zero or is_fits(table.path)):
        raise InputError(
            f"{table.path} has no column of multipoles, so it could start at ℓ = 0, 1 or 2; "
            "add one named ell or, if it is there, name the columns in order with `columns`."
        )
    first = 0 if column is None else _check_multipoles(table, column, lmax, missing)
    if first + len(table.rows) <= lmax:
        raise InputError(
            f"{table.path} ends at ℓ = {first + len(table.rows) - 1}, short of lmax {lmax}; "
            "give a longer table or lower lmax."
        )
    return first


def _check_multipoles(table: RawTable, column: int, lmax: int, missing: str) -> int:
    first = table.numbers(column, 1)[0]
    if first not in (0, 1, 2):
        cure = "give every whole ℓ in rising order, from 0, 1 or 2"
        if first > 2 and first.is_integer():
            cure = (
                f"the maps hold every ℓ from 2, so add rows for ℓ = 2 to {first - 1:g}, with "
                f"{missing}"
            )
        raise InputError(f"{table.path} starts at ℓ = {first:g}; {cure}.")
    ell = table.numbers(column, lmax + 1 - int(first))
    if (jumps := np.flatnonzero(ell[1:] != ell[:-1] + 1)).size:
        raise InputError(
            f"{table.path} goes from ℓ = {ell[jumps[0]]:g} to {ell[jumps[0] + 1]:g}; give every "
            "ℓ once and in order, without binning."
        )
    return int(first)


def _check_kind(table: RawTable, columns: Collection[int], kind: Kind) -> None:
    stated = {label: stated_kind(label) for column in columns for label in table.labels(column)}
    if not any(stated.values()):
        stated |= {line.strip("# "): "Dl" for line in table.preamble.splitlines() if says_dl(line)}
    for label, its_kind in stated.items():
        if its_kind not in (None, kind):
            raise InputError(
                f"{table.path} is headed {label}, but is said to hold {kind}; correct the kind or "
                "the header."
            )


def _check_signs(spectra: Spectra, path: Path) -> None:
    for name, values in spectra.items():
        if name != "TE" and values.min() < 0:
            raise InputError(
                f"{name} in {path} is negative at ℓ = {np.argmax(values < 0)}; give a theory "
                "spectrum, and check the order of the columns' names."
            )


def _check_correlation(spectra: Spectra, path: Path) -> None:
    if {"TT", "EE", "TE"} <= spectra.keys():
        excess = np.abs(spectra["TE"]) > 1.0005 * np.sqrt(spectra["TT"]) * np.sqrt(spectra["EE"])
        if excess.any():
            raise InputError(
                f"TE² exceeds TT × EE in {path} at ℓ = {excess.argmax()}, which no sky can do; "
                "check the order of the columns' names."
            )
