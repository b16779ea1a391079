"""The one convention used inside cmbforge. Files in any other are converted on reading.

maps          float32 `(sample, field, cell)`: NESTED, µK_CMB, Galactic, COSMO polarisation.
              The fields are T, QU or TQU. Several channels stand one after another on that axis.
coefficients  `(sample, field, mode)`, real, of T, EB or TEB. Mode ℓ² + ℓ + m holds a_ℓ0 at m = 0,
              √2 Re a_ℓm at m > 0 and √2 Im a_ℓ|m| at m < 0, so that each has variance C_ℓ.
spectra       C_ℓ in µK², from ℓ = 0. All of a sky's spectra together are a covariance between
              the harmonic fields, `(..., ℓ, field, field)`.
mask          bool `(cell,)`, true where the sky is kept.
"""

from math import isqrt
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Fields = Literal["T", "QU", "TQU"]
Split = Literal["train", "val", "test"]

SPLITS: tuple[Split, ...] = ("train", "val", "test")
HARMONIC_FIELDS: dict[Fields, str] = {"T": "T", "QU": "EB", "TQU": "TEB"}
CALIBRATION_SEED = 2**63  # no experiment's: of the skies that an estimator simulates for itself
T_CMB = 2.7255e6  # µK


def cell_count(nside: int) -> int:
    """The number of cells on the whole sphere."""
    return 12 * nside * nside


def cell_area(nside: int) -> float:
    """The solid angle of one cell, in steradians."""
    return 4 * np.pi / cell_count(nside)


def nside_of(maps: Array) -> int:
    """The nside of `(..., cell)`, without a check that there are 12 nside² cells."""
    return isqrt(maps.shape[-1] // 12)


def lmax_of(coefficients: Array) -> int:
    """The highest multipole of `(..., mode)`."""
    return isqrt(coefficients.shape[-1]) - 1


def multipoles(lmax: int) -> Array:
    """The ℓ of each mode, `(mode,)`."""
    ell = np.arange(lmax + 1)
    return np.repeat(ell, 2 * ell + 1)


def per_field(temperature_and_polarisation: Array, fields: Fields) -> Array:
    """Spread a pair of rows, one for T and one for polarisation, over the fields."""
    return temperature_and_polarisation[[int(field != "T") for field in fields]]
