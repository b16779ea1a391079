"""FITS tables, and the HEALPix maps that they hold."""

import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np

from cmbforge.platform.limits import check_file, check_map_nside
from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.errors import InputError


def is_fits(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".fits", ".fit", ".fts"))


@contextmanager
def open_tables(path: Path) -> Iterator[Iterator[Any]]:
    """The table extensions of a FITS file, read lazily. A damaged file raises InputError."""
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyWarning

    check_file(path)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", AstropyWarning)
            with fits.open(path) as extensions:
                yield (hdu for hdu in extensions if type(hdu) in (fits.BinTableHDU, fits.TableHDU))
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path} may not be read; change its permissions.") from error
    except (OSError, EOFError, TypeError, ValueError, zlib.error, fits.VerifyError) as error:
        raise InputError(
            f"{path} is truncated, damaged or not a FITS file; fetch or write it again."
        ) from error


def keyword(table: Any, name: str) -> str | None:
    """A header value as text, or None where it is absent or a placeholder."""
    return _meaningful(table.header.get(name))


def _meaningful(value: object) -> str | None:
    text = str(value).strip()
    return None if text.lower() in ("", "none", "unknown", "n/a") else text


class MapTable:
    """The HEALPix table of an open FITS file. Its size is checked from the header alone."""

    def __init__(self, path: Path, tables: Iterator[Any]) -> None:
        self.path = path
        self.table = next(tables, None) or self._refuse_image()
        self.columns = {column.name.strip().upper(): column for column in self.table.columns}
        self.pixel_column = self.columns.pop("PIXEL", None)
        if not self.columns:
            raise InputError(f"{path} has no column of values; give a HEALPix map.")
        self.nside = self._nside()

    def _refuse_image(self) -> Any:
        raise InputError(
            f"{self.path} holds no table, so it is an image or a truncated file and not a "
            "HEALPix map; give a map such as healpy.write_map writes."
        )

    def _nside(self) -> int:
        first = next(iter(self.columns.values()))
        count = self.table.header["NAXIS2"] * getattr(first.format, "repeat", 1)
        stated = keyword(self.table, "NSIDE")
        if stated is None and self.pixel_column is None and count == cell_count(isqrt(count // 12)):
            stated = str(isqrt(count // 12))
        if stated is None or not stated.removesuffix(".0").isdecimal():
            raise InputError(f"{self.path} has no whole NSIDE in its header; give a HEALPix map.")
        nside = int(float(stated))
        check_map_nside(nside, self.path)
        if self.pixel_column is None and count != cell_count(nside):
            raise InputError(
                f"{self.path} says NSIDE = {nside}, which needs {cell_count(nside)} pixels, but "
                f"its rows hold {count}; correct the header or write the map again."
            )
        return nside

    def unit(self, name: str) -> str | None:
        return _meaningful(self.columns[name].unit) or keyword(self.table, "BUNIT")

    def beam_arcmin(self) -> float | None:
        """The beam's FWHM, only if its card names a unit: some codes write degrees, some arcmin."""
        header = self.table.header
        for name in ("FWHM", "BEAMFWHM", "BEAMSIZE", "BEAM"):
            if isinstance(header.get(name), int | float) and header[name] >= 0:
                for unit, arcmin in (("arcmin", 1), ("deg", 60)):
                    if unit in header.comments[name].lower():
                        return float(header[name] * arcmin)
        return None

    def values(self, name: str) -> Array:
        """One column over the whole sky, float32 in the file's order, NaN where it is left out."""
        with np.errstate(over="ignore"):
            values: Array = np.array(self.table.data[self.columns[name].name], np.float32).ravel()
        bad = self.table.header.get("BAD_DATA")
        if isinstance(bad, int | float):
            values[values == np.float32(bad)] = np.nan
        if self.pixel_column is None:
            return values
        pixels = np.array(self.table.data[self.pixel_column.name], np.int64).ravel()
        sky = np.full(cell_count(self.nside), np.nan, np.float32)
        if np.any((pixels < 0) | (pixels >= sky.size)) or np.any(np.diff(np.sort(pixels)) == 0):
            raise InputError(
                f"the PIXEL column of {self.path} repeats pixels or does not fit NSIDE = "
                f"{self.nside}; correct the header or write the map again."
            )
        sky[pixels] = values
        return sky
