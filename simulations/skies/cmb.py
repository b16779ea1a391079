"""The Gaussian CMB, from CAMB's spectra or from a table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array, Fields
from cmbforge.simulations.priors import Parameters
from cmbforge.simulations.skies import GaussianSky


@dataclass(frozen=True)
class CmbSky(GaussianSky):
    """Spectra that depend on cosmological parameters, all multiplied by `amplitude`."""

    invariance: ClassVar = "rotations and reflections"
    has_dipole: ClassVar = False

    fields: Fields
    theory: Array | Callable[[Parameters], Array]
    """TEB spectra: fixed, `(lmax + 1, 3, 3)`, or a function that gives them for each sample."""
    lensing_b: Callable[[Parameters], Array] | None = None
    """Spectra of the lensing B alone, which `a_lens` multiplies and `theory` then leaves out."""

    def spectra(self, parameters: Parameters) -> Array:
        spectra = self.theory(parameters) if callable(self.theory) else self.theory
        if self.lensing_b:
            spectra = spectra + parameters["a_lens"][:, None, None, None] * self.lensing_b(
                parameters
            )
        kept = np.array(["TEB".index(field) for field in HARMONIC_FIELDS[self.fields]])
        amplitude = parameters.get("amplitude", np.ones(1))
        scaled: Array = amplitude[:, None, None, None] * spectra[..., kept[:, None], kept]
        return scaled


PART = CmbSky
