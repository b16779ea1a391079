"""The Gaussian CMB, from CAMB's spectra or from a table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array, Fields
from cmbforge.simulations.polarisation import turned_spectra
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
    tensors: Callable[[Parameters], Array] | None = None
    """Spectra of the tensors alone, which `r` multiplies and `theory` then leaves out."""

    def spectra(self, parameters: Parameters) -> Array:
        fields = HARMONIC_FIELDS[self.fields]
        kept = slice("TEB".index(fields[0]), "TEB".index(fields[-1]) + 1)
        theory = self.theory(parameters) if callable(self.theory) else self.theory
        spectra = theory[..., kept, kept]
        if self.tensors:
            r = parameters["r"].clip(min=0)  # a finite difference may step past 0
            spectra = spectra + r[:, None, None, None] * self.tensors(parameters)[..., kept, kept]
        if self.lensing_b:
            lensing_b = self.lensing_b(parameters)[..., kept, kept]
            spectra = spectra + parameters["a_lens"][:, None, None, None] * lensing_b
        scaled: Array = parameters.get("amplitude", np.ones(1))[:, None, None, None] * spectra
        return scaled


class BirefringentSky(CmbSky):
    """The same sky with its polarisation turned by `birefringence` degrees, which makes EB and TB.

    Its mirror image is turned the other way.
    """

    invariance: ClassVar = "rotations"

    def spectra(self, parameters: Parameters) -> Array:
        return turned_spectra(super().spectra(parameters), parameters["birefringence"])


PART = CmbSky
