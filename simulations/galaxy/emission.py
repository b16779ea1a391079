"""How Galactic emission changes with frequency."""

from typing import Literal

import numpy as np

from cmbforge.simulations.units import KELVIN_PER_GHZ, cmb_per_rayleigh_jeans

Emission = Literal["dust", "synchrotron"]

DUST_KELVIN = 19.6
SPECTRAL_INDEX: dict[Emission, float] = {"dust": 1.53, "synchrotron": -3.1}  # Planck 2018 IV


def frequency_scaling(
    emission: Emission, from_ghz: float, to_ghz: float, index: float | None = None
) -> float:
    """The factor between two frequencies, in CMB temperature, for a narrow band.

    In Rayleigh-Jeans temperature, synchrotron is the power law ν^index, and dust is the modified
    black body ν^(index + 1) / (exp(hν / kT) − 1) at 19.6 K.
    """
    frequency = np.array([from_ghz, to_ghz])
    brightness = frequency ** (SPECTRAL_INDEX[emission] if index is None else index)
    if emission == "dust":
        brightness *= frequency / np.expm1(KELVIN_PER_GHZ * frequency / DUST_KELVIN)
    before, after = brightness * [cmb_per_rayleigh_jeans(each) for each in frequency]
    return float(after / before)
