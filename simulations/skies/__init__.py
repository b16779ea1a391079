"""Sky models, one a file. A model turns parameter values into the signal of that many skies."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.harmonics import draw_coefficients
from cmbforge.simulations.priors import Parameters


@dataclass(frozen=True)
class Signal:
    """A batch of skies before any instrument has seen them, `(sample, field, mode)`."""

    coefficients: Array
    response: Array | None = None
    """For skies linear in their only parameter, such as f_NL: the derivative with respect to it.

    With it, training sees each stored sky at a fresh value of the parameter every time.
    """


class Sky(Protocol):
    def draw(self, parameters: Parameters, ids: Array, *, rng: np.random.Generator) -> Signal:
        """One sky for each row of `parameters`. `ids` numbers the skies from 0 over all splits."""


class GaussianSky(ABC):
    """A sky that its spectra describe in full, and which therefore has an exact likelihood."""

    @abstractmethod
    def spectra(self, parameters: Parameters) -> Array:
        """C_ℓ between the harmonic fields, `(sample, lmax + 1, field, field)`."""

    def draw(self, parameters: Parameters, ids: Array, *, rng: np.random.Generator) -> Signal:
        return Signal(draw_coefficients(self.spectra(parameters), rng=rng))
