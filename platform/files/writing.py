"""Spectra and maps written with every convention stated, so that any reader takes them rightly."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cmbforge.platform.files.fits import is_fits
from cmbforge.simulations import lazy_healpy as hp
from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.frames import HEALPIX_LETTERS, Frame

SIGNATURE = "Written by cmbforge"
_SIGNED_WITHIN = 8640  # bytes: three FITS header blocks

_STOKES = {"T": "I_STOKES", "Q": "Q_STOKES", "U": "U_STOKES"}
_VARIANCES = {"T": "II_COV", "Q": "QQ_COV", "U": "UU_COV"}


def written_by_us(path: Path) -> bool:
    """Whether a file carries the signature near its start, and so may be written over."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return SIGNATURE.encode() in file.read(_SIGNED_WITHIN)


def write_spectra(path: Path | str, spectra: Mapping[str, Array]) -> None:
    """C_ℓ in µK² from ℓ = 0, a column for each of `spectra`: text, or CSV or FITS if so named."""
    path = Path(path)
    columns = {f"Cl_{name}": values for name, values in spectra.items()}
    ell = np.arange(len(next(iter(spectra.values()))))
    if is_fits(path):
        from astropy.table import Table

        units = dict.fromkeys(columns, "uK2")
        table = Table({"ell": ell, **columns}, units=units, meta={"CREATOR": SIGNATURE})
        table.write(path, format="fits", overwrite=True)
        return
    delimiter = "," if path.suffix.lower() == ".csv" else " "
    np.savetxt(
        path,
        np.column_stack([ell, *columns.values()]),
        fmt=["%d"] + ["%.9e"] * len(columns),
        delimiter=delimiter,
        header=f"{SIGNATURE}: C_ell in uK^2 (CMB)\n{delimiter.join(['ell', *columns])}",
    )


def write_map(
    path: Path | str,
    maps: Array,
    fields: Fields,
    unit: str = "uK_CMB",
    *,
    frame: Frame = "galactic",
    beam_arcmin: float | None = None,
) -> None:
    """A HEALPix FITS file of NESTED `(field, cell)` values that are in `unit`, NaN as UNSEEN.

    A unit that ends in ^2 marks variances, whose columns are named II_COV, QQ_COV and UU_COV.
    """
    names = _VARIANCES if unit.endswith("^2") else _STOKES
    header: list[tuple[object, ...]] = [("CREATOR", SIGNATURE), ("POLCCONV", "COSMO")]
    if beam_arcmin is not None:
        header.append(("FWHM", beam_arcmin, "[arcmin] Gaussian beam"))
    rows = np.reshape(maps, (len(fields), -1))
    if np.isnan(rows).any():
        rows = np.where(np.isnan(rows), np.float32(hp.UNSEEN), rows)
    hp.write_map(
        path,
        rows,
        nest=True,
        dtype=np.float32,
        coord=HEALPIX_LETTERS[frame],
        column_names=[names[field] for field in fields],
        column_units=unit,
        extra_header=header,
        overwrite=True,
    )
