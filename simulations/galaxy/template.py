"""A foreground of known shape and uncertain amplitude."""

from collections.abc import Sequence

import numpy as np

from cmbforge.simulations.beams import Beams
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.galaxy import Foreground
from cmbforge.simulations.priors import Parameters, Prior, Priors


class Template(Foreground):
    """One rigid pattern.

    Args:
        template: As the channels see it at amplitude 1, `(channel × field, cell)` in µK.
        amplitude: Its prior, or `(low, high)` for a uniform one.
    """

    template: Array

    def __init__(self, template: Array, amplitude: Prior | Sequence[float]) -> None:
        self.template, self.nuisances = template, Priors({"amplitude": amplitude})

    def draw(self, nuisances: Parameters, beams: Beams, *, rng: np.random.Generator) -> Array:
        amplitude = nuisances["amplitude"][:, None, None]
        maps: Array = np.multiply(amplitude, beams.widen(self.template), dtype=np.float32)
        return maps
