"""Elsner and Wandelt's (2009) simulations of local non-Gaussianity, read from a folder."""

import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from cmbforge.platform.files.fits import open_tables
from cmbforge.platform.files.limits import check_lmax
from cmbforge.simulations.conventions import HARMONIC_FIELDS, T_CMB, Array, Fields
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import from_healpy
from cmbforge.simulations.skies.fnl import FnlSky

_NAME = re.compile(r"alm_(l|nl)_(\d+)(?:_v\d+)?\.fits(?:\.gz)?", re.IGNORECASE)
_LARGEST_DIMENSIONLESS = 1e-2  # the CMB's a_ℓm / T is about 1e-5


@dataclass(frozen=True)
class Pair:
    """The two files of one sky, whose coefficients are a^G + f_NL a^NG."""

    number: int
    gaussian: Path
    non_gaussian: Path


@dataclass(frozen=True)
class FilesSky(FnlSky):
    """Sky number n is the folder's n-th pair. The tables serve the estimators and the bound."""

    folder: str
    fields: Fields

    def pairs(self, ids: Array, *, rng: np.random.Generator) -> tuple[Array, Array]:
        """a^G and a^NG of the listed pairs `ids`, each `(sample, field, mode)`, in µK."""
        listed = list_pairs(self.folder)
        read = np.array([read_pair(listed[n], self.tables.lmax, self.fields) for n in ids])
        return read[:, 0], read[:, 1]


def list_pairs(folder: Path | str) -> list[Pair]:
    """The folder's alm_l_N and alm_nl_N files, paired by N and in its order."""
    folder = Path(folder)
    found: dict[tuple[str, int], Path] = {}
    for path in sorted(folder.glob("*")):
        if match := _NAME.fullmatch(path.name):
            other = found.setdefault((match[1].lower(), int(match[2])), path)
            if other != path:
                raise InputError(f"{other} and {path.name} are the same sky; keep one of them.")
    if not found:
        raise InputError(
            f"{folder} holds no files named like alm_l_0001_v3.fits and alm_nl_0001_v3.fits; "
            "give the folder of Elsner and Wandelt's simulations."
        )
    for (part, number), path in found.items():
        twin = "nl" if part == "l" else "l"
        if (twin, number) not in found:
            name = path.name.lower().replace(f"_{part}_", f"_{twin}_")
            raise InputError(f"{path} has no twin {name}; add that file or remove this one.")
    numbers = sorted({number for _, number in found})
    return [Pair(number, found["l", number], found["nl", number]) for number in numbers]


def read_pair(pair: Pair, lmax: int, fields: Fields) -> tuple[Array, Array]:
    """a^G and a^NG in µK, each real `(field, mode)` of T, EB or TEB."""
    check_lmax(lmax)
    return _read(pair.gaussian, lmax, fields), _read(pair.non_gaussian, lmax, fields)


def _read(path: Path, lmax: int, fields: Fields) -> Array:
    wanted = HARMONIC_FIELDS[fields]
    with open_tables(path) as tables:
        extensions = dict(zip("TEB", islice(tables, 3), strict=False))
        if missing := [field for field in wanted.removesuffix("B") if field not in extensions]:
            raise InputError(f"{path} has no table of {missing[0]}; give a complete file.")
        alm = np.zeros((len(wanted), (lmax + 1) * (lmax + 2) // 2), np.complex128)
        for row, field in enumerate(wanted.removesuffix("B")):  # scalar modes make no B
            _unpack(extensions[field], alm[row], lmax, path)
    if not np.abs(alm).max() < _LARGEST_DIMENSIONLESS:
        raise InputError(f"{path} is not in units of the CMB temperature; give a_ℓm as ΔT/T.")
    return from_healpy(alm * T_CMB)


def _unpack(table: Any, alm: Array, lmax: int, path: Path) -> None:
    """Copy rows of (ℓ² + ℓ + m + 1, real, imaginary) into `alm`, in healpy's order."""
    if len(table.columns) < 3 or table.data.field(0).dtype.kind not in "iu":
        raise InputError(f"{path} is not a table of (index, real, imag); give a file of a_ℓm.")
    index, real, imaginary = (np.ravel(table.data.field(column)) for column in range(3))
    ell = np.sqrt(index - 1).astype(np.int64)
    m = index - 1 - ell * (ell + 1)
    if ell.max() < lmax:
        raise InputError(f"{path} ends at ℓ = {ell.max()}, short of lmax {lmax}; lower lmax.")
    kept = (ell <= lmax) & (m >= 0)
    alm[(m * (2 * lmax + 1 - m) // 2 + ell)[kept]] = (real + 1j * imaginary)[kept]
