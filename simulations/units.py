"""Units of sky brightness, and their conversion to µK_CMB."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Literal, overload

import numpy as np

from cmbforge.simulations.conventions import T_CMB, Array
from cmbforge.simulations.errors import InputError

PLANCK = 6.62607015e-34  # J s
BOLTZMANN = 1.380649e-23  # J / K
LIGHT_SPEED = 299792458.0  # m / s
KELVIN_PER_GHZ = 1e9 * PLANCK / BOLTZMANN

_HIGHEST_GHZ = 4e4  # the factor overflows soon after
_MICROKELVIN = {"": 1e6, "m": 1e3, "milli": 1e3, "u": 1, "mu": 1, "μ": 1, "micro": 1, "n": 1e-3}
_JANSKY = {"": 1.0, "m": 1e-3, "k": 1e3, "K": 1e3, "M": 1e6}
_TEMPERATURE = re.compile(
    rf"({'|'.join(_MICROKELVIN)})k(?:elvin)?(?:(cmb|thermo|thermodynamic)|(rj|ant|antenna))?"
)
_INTENSITY = re.compile(r"([mkKM]?)(?i:jy(?:/sr|sr\^?-1))")


@dataclass(frozen=True)
class Unit:
    """`scale` is in µK for the two temperatures, and in Jy/sr for an intensity."""

    kind: Literal["thermodynamic", "rayleigh-jeans", "intensity"]
    scale: float

    def to_cmb(self, frequency_ghz: float) -> float:
        """µK_CMB per unit, at one frequency: no bandpass is integrated over."""
        if self.kind == "thermodynamic":
            return self.scale
        factor = self.scale * cmb_per_rayleigh_jeans(frequency_ghz)
        if self.kind == "rayleigh-jeans":
            return factor
        return factor * 1e-20 * LIGHT_SPEED**2 / (2 * BOLTZMANN * (frequency_ghz * 1e9) ** 2)


@overload
def cmb_per_rayleigh_jeans(frequency_ghz: float) -> float: ...
@overload
def cmb_per_rayleigh_jeans(frequency_ghz: Array) -> Array: ...
def cmb_per_rayleigh_jeans(frequency_ghz: float | Array) -> float | Array:
    """(eˣ − 1)² / (x² eˣ) at x = hν / kT_CMB: µK_CMB per µK of Rayleigh-Jeans temperature."""
    if (highest := np.max(frequency_ghz)) > _HIGHEST_GHZ:
        raise InputError(f"The CMB has no signal at {highest:g} GHz; give frequencies in GHz.")
    half_x = KELVIN_PER_GHZ * frequency_ghz / (T_CMB * 1e-6) / 2
    factor = np.asarray((np.sinh(half_x) / half_x) ** 2)
    return factor if factor.ndim else float(factor)


def parse_unit(text: str, *, squared: bool = False) -> Unit | None:
    """The unit that `text` spells, or None. With `squared`, a trailing power of two is dropped."""
    # NFKC folds the micro sign into Greek mu, and a superscript two into a digit.
    text = re.sub(r"[\s_,()\[\]{}$\\]", "", unicodedata.normalize("NFKC", text))
    if squared:
        text = re.sub(r"(\^|\*\*)?2(?=[A-Za-z]*$)", "", text)
    if match := _TEMPERATURE.fullmatch(text.lower()):
        return Unit("rayleigh-jeans" if match[3] else "thermodynamic", _MICROKELVIN[match[1]])
    if match := _INTENSITY.fullmatch(text):
        return Unit("intensity", _JANSKY[match[1]])
    return None
