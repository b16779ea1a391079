"""The CMB from CAMB's spectra, lensed map by map."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.lensing.lens import Lens
from cmbforge.simulations.priors import Parameters
from cmbforge.simulations.skies import Signal
from cmbforge.simulations.skies.cmb import CmbSky
from cmbforge.simulations.spectra.lensing import LensingSpectra


@dataclass(frozen=True)
class LensedCmbSky(CmbSky):
    """It has the `spectra` of the Gaussian sky with lensed spectra, and lensing's higher orders.

    `amplitude` multiplies the lensed sky and not the potential, and `a_lens` its B. The tensors
    are not remapped.
    """

    is_gaussian: ClassVar = False

    lensing: Callable[[Parameters], Array] = field(kw_only=True)
    """`packed_lensing_spectra` for each sample."""

    def draw(self, parameters: Parameters, ids: Array, *, rng: np.random.Generator) -> Signal:
        """Each sky through a potential of its own, at its own cosmology."""
        skies = []
        for row in range(len(ids)):
            own = {name: values[row : row + 1] for name, values in parameters.items()}
            (total,), (packed,) = self.spectra(own), self.lensing(own)
            lens = Lens(LensingSpectra.unpack(packed, len(total) - 1), self.fields)
            factors = np.ones(len(self.fields)) * own.get("amplitude", 1)
            factors[-1:] *= own.get("a_lens", 1)
            scale = np.sqrt(factors, dtype=np.float32)[:, None]
            missing = total - scale * lens.of_fields(lens.spectra.remapped) * scale.T
            skies.append(scale * lens.draw(rng=rng) + lens.remainder(missing, rng=rng))
        return Signal(np.stack(skies))
