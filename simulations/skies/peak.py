"""A mock spectrum with one bump (Krachmalnicoff & Tomasi 2019, Eq. 4)."""

from collections.abc import Collection
from dataclasses import InitVar, dataclass
from typing import ClassVar

import numpy as np

from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array, Fields
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Parameters
from cmbforge.simulations.skies import GaussianSky

PEAK_PARAMETERS = {"T": "ell_p", "E": "ell_p_e", "B": "ell_p_b"}
WIDTH = 5.0
FLOOR = 1e-5


@dataclass(frozen=True)
class PeakSky(GaussianSky):
    """C_ℓ = exp(−(ℓ − ℓ_p)² / 2σ²) + 10⁻⁵ with σ = 5, and an ℓ_p of its own for T, E and B."""

    invariance: ClassVar = "rotations and reflections"

    fields: Fields
    lmax: int
    parameters: InitVar[Collection[str] | None] = None

    def __post_init__(self, parameters: Collection[str] | None) -> None:
        names = [PEAK_PARAMETERS[field] for field in HARMONIC_FIELDS[self.fields]]
        if parameters is not None and set(parameters) != set(names):
            raise InputError(
                f"A peak sky of {self.fields} needs priors on just {' and '.join(names)}."
            )

    def spectra(self, parameters: Parameters) -> Array:
        fields = HARMONIC_FIELDS[self.fields]
        peaks = np.stack([parameters[PEAK_PARAMETERS[field]] for field in fields], axis=-1)
        ell = np.arange(self.lmax + 1)[:, None]
        power = np.exp(-((ell - peaks[:, None]) ** 2) / (2 * WIDTH**2)) + FLOOR
        power *= ell >= [0 if field == "T" else 2 for field in fields]
        spectra: Array = power[..., None] * np.eye(len(fields))
        return spectra


PART = PeakSky
