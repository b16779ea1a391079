"""How Galactic emission changes with frequency."""

from typing import Literal

import numpy as np

from cmbforge.simulations.bands import Band
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.units import KELVIN_PER_GHZ

Emission = Literal["dust", "synchrotron"]

DUST_KELVIN = 19.6
SPECTRAL_INDEX: dict[Emission, float] = {"dust": 1.53, "synchrotron": -3.1}  # Planck 2018 IV


def band_scaling(emission: Emission, from_ghz: float, band: Band, index: float | None) -> Array:
    """What a band reads of emission that is 1 µK_CMB at one frequency, `()` or `(sample,)`.

    In Rayleigh-Jeans temperature, synchrotron is the power law ν^index, and dust is the modified
    black body ν^(index + 1) / (exp(hν / kT) − 1) at 19.6 K.
    """

    def brightness(ghz: Array) -> Array:
        law: Array = ghz ** (SPECTRAL_INDEX[emission] if index is None else index)
        if emission == "dust":
            law *= ghz / np.expm1(KELVIN_PER_GHZ * ghz / DUST_KELVIN)
        return law

    return band.average(brightness) / Band.narrow(float(from_ghz)).average(brightness)


def frequency_scaling(
    emission: Emission, from_ghz: float, to_ghz: float, index: float | None = None
) -> float:
    """`band_scaling` for a narrow band."""
    return float(band_scaling(emission, from_ghz, Band.narrow(float(to_ghz)), index))
