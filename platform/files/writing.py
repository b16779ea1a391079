"""Spectra and maps written with every convention stated, so that any reader takes them rightly."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.frames import HEALPIX_LETTERS, Frame

SIGNATURE = "Written by cmbforge"

_STOKES = {"T": "I_STOKES", "Q": "Q_STOKES", "U": "U_STOKES"}
_VARIANCES = {"T": "II_COV", "Q": "QQ_COV", "U": "UU_COV"}


def write_spectra(path: Path | str, spectra: Mapping[str, Array]) -> None:
    """A text table of C_ℓ in µK² from ℓ = 0, one column for each of `spectra` ("TT", ...)."""
    values = np.transpose(list(spectra.values()))
    names = " ".join(f"Cl_{name}" for name in spectra)
    np.savetxt(
        path,
        np.column_stack([np.arange(len(values)), values]),
        fmt=["%d"] + ["%.9e"] * len(spectra),
        header=f"{SIGNATURE}: C_ell in uK^2 (CMB)\nell {names}",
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
    import healpy as hp

    names = _VARIANCES if unit.endswith("^2") else _STOKES
    header: list[tuple[object, ...]] = [("CREATOR", SIGNATURE), ("POLCCONV", "COSMO")]
    if beam_arcmin is not None:
        header.append(("FWHM", beam_arcmin, "[arcmin] Gaussian beam"))
    rows = [np.nan_to_num(row, nan=hp.UNSEEN) for row in np.reshape(maps, (len(fields), -1))]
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
