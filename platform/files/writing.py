"""Spectra and maps written with every convention stated, so that any reader takes them rightly."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from upath import UPath

from cmbforge.platform.files.fits import is_fits
from cmbforge.platform.folders.whole_files import whole_file
from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.sphere import lazy_healpy as hp
from cmbforge.simulations.sphere.frames import HEALPIX_LETTERS, Frame

SIGNATURE = "Written by cmbforge"
_SIGNED_WITHIN = 8640  # bytes: three FITS header blocks
_DIGITS = 12

_STOKES = {"T": "I_STOKES", "Q": "Q_STOKES", "U": "U_STOKES"}
_VARIANCES = {"T": "II_COV", "Q": "QQ_COV", "U": "UU_COV"}


def signature_of(path: Path | UPath) -> str | None:
    """The signature near the start of a file that cmbforge wrote, and None for any other."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        start = file.read(_SIGNED_WITHIN).decode("latin-1")
    found = re.search(rf"{SIGNATURE}( from [0-9a-f]{{{_DIGITS}}})?", start)
    return found[0] if found else None


def sign(*sources: bytes) -> str:
    """A signature that tells the results of these sources from those of any others."""
    digest = hashlib.sha256(b"".join(hashlib.sha256(source).digest() for source in sources))
    return f"{SIGNATURE} from {digest.hexdigest()[:_DIGITS]}"


def write_spectra(
    path: Path | str, spectra: Mapping[str, Array], *, signature: str = SIGNATURE
) -> None:
    """C_ℓ in µK² from ℓ = 0, a column for each of `spectra`: text, or CSV or FITS if so named."""
    path = Path(path)
    columns = {f"Cl_{name}": values for name, values in spectra.items()}
    ell = np.arange(len(next(iter(spectra.values()))))
    with whole_file(path) as partial:
        if is_fits(path):
            from astropy.table import Table

            units = dict.fromkeys(columns, "uK2")
            table = Table({"ell": ell, **columns}, units=units, meta={"CREATOR": signature})
            table.write(partial, format="fits")
            return
        delimiter = "," if path.suffix.lower() == ".csv" else " "
        np.savetxt(
            partial,
            np.column_stack([ell, *columns.values()]),
            fmt=["%d"] + ["%.9e"] * len(columns),
            delimiter=delimiter,
            header=f"{signature}: C_ell in uK^2 (CMB)\n{delimiter.join(['ell', *columns])}",
        )


def write_map(
    path: Path | str,
    maps: Array,
    fields: Fields,
    unit: str = "uK_CMB",
    *,
    frame: Frame = "galactic",
    beam_arcmin: float | None = None,
    signature: str = SIGNATURE,
) -> None:
    """A HEALPix FITS file of NESTED `(field, cell)` values that are in `unit`, NaN as UNSEEN.

    A unit that ends in ^2 marks variances, whose columns are named II_COV, QQ_COV and UU_COV.
    """
    names = _VARIANCES if unit.endswith("^2") else _STOKES
    header: list[tuple[object, ...]] = [("CREATOR", signature), ("POLCCONV", "COSMO")]
    if beam_arcmin is not None:
        header.append(("FWHM", beam_arcmin, "[arcmin] Gaussian beam"))
    rows = np.reshape(maps, (len(fields), -1))
    if np.isnan(rows).any():
        rows = np.where(np.isnan(rows), np.float32(hp.UNSEEN), rows)
    with whole_file(Path(path)) as partial:
        hp.write_map(
            partial,
            rows,
            nest=True,
            dtype=np.float32,
            coord=HEALPIX_LETTERS[frame],
            column_names=[names[field] for field in fields],
            column_units=unit,
            extra_header=header,
        )
