"""The CMB with local non-Gaussianity: a = a^G + f_NL a^NG (Nagarajappa & Ma 2024, Eq. 2)."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.nongaussian.generator import draw_pairs
from cmbforge.simulations.nongaussian.tables import RadialTables
from cmbforge.simulations.priors import Parameters
from cmbforge.simulations.skies import Signal


@dataclass(frozen=True)
class FnlSky:
    invariance: ClassVar = "rotations and reflections"
    is_linear: ClassVar = True
    has_dipole: ClassVar = False

    tables: RadialTables

    def pairs(self, ids: Array, *, rng: np.random.Generator) -> tuple[Array, Array]:
        return draw_pairs(self.tables, len(ids), rng=rng)

    def draw(self, parameters: Parameters, ids: Array, *, rng: np.random.Generator) -> Signal:
        gaussian, non_gaussian = self.pairs(ids, rng=rng)
        fnl = parameters["fnl"].astype(np.float32)[:, None, None]
        return Signal(gaussian + fnl * non_gaussian, non_gaussian)


PART = FnlSky
