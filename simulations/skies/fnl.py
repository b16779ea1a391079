"""The CMB with local non-Gaussianity: a = a^G + f_NL a^NG (Nagarajappa & Ma 2024, Eq. 2)."""

from dataclasses import dataclass
from typing import ClassVar, Protocol, runtime_checkable

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.nongaussian.generator import draw_pairs
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.priors import Parameters
from cmbforge.simulations.skies import Signal


@runtime_checkable
class HasBispectrum(Protocol):
    """A sky whose parameter `fnl` scales a local bispectrum: it has KSW and a Fisher bound."""

    def bispectrum(self) -> RadialTables:
        """The spectra, and the radial functions that make up the bispectrum at f_NL = 1."""


@dataclass(frozen=True)
class FnlSky:
    """Unlensed skies whose one parameter is the local `fnl`."""

    invariance: ClassVar = "rotations and reflections"
    is_linear: ClassVar = True
    has_dipole: ClassVar = False

    tables: RadialTables

    def bispectrum(self) -> RadialTables:
        """As `HasBispectrum.bispectrum`."""
        return self.tables

    def pairs(self, ids: Array, *, rng: np.random.Generator) -> tuple[Array, Array]:
        """a^G and a^NG of those skies in µK, each `(sample, field, mode)`."""
        return draw_pairs(self.tables, len(ids), rng=rng)

    def draw(self, parameters: Parameters, ids: Array, *, rng: np.random.Generator) -> Signal:
        """The skies at their values of `fnl`, with a^NG as the response."""
        gaussian, non_gaussian = self.pairs(ids, rng=rng)
        fnl = parameters["fnl"].astype(np.float32)[:, None, None]
        return Signal(gaussian + fnl * non_gaussian, non_gaussian)


PART = FnlSky
