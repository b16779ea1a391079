"""The frequencies to which a channel responds."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.units import cmb_per_rayleigh_jeans


@dataclass(frozen=True)
class Band:
    """A few frequencies that stand for a bandpass, each `(node,)`, or `(sample, node)` if shifted.

    A channel that is calibrated on the CMB reads Σ weights × T_RJ(frequencies) in µK_CMB.
    """

    frequencies_ghz: Array
    weights: Array

    @classmethod
    def narrow(cls, frequency_ghz: float) -> Self:
        """One frequency alone."""
        return cls(np.array([frequency_ghz]), np.array([cmb_per_rayleigh_jeans(frequency_ghz)]))

    def average(self, brightness: Callable[[Array], Array]) -> Array:
        """What it reads in µK_CMB, where `brightness` gives µK_RJ at frequencies in GHz."""
        reading: Array = np.sum(self.weights * brightness(self.frequencies_ghz), axis=-1)
        return reading
