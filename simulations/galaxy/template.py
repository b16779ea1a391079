"""A foreground of known shape and uncertain amplitude."""

from collections.abc import Callable, Sequence

import numpy as np

from cmbforge.simulations.bands import Band
from cmbforge.simulations.beams import Beams
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.galaxy import Foreground
from cmbforge.simulations.priors import Parameters, Prior, Priors


class Template(Foreground):
    """One rigid pattern.

    Args:
        template: As the channels see it at amplitude 1, `(channel × field, cell)` in µK.
        amplitude: Its prior, or `(low, high)` for a uniform one.
        colours: For each channel, what a shifted band reads of it over what the nominal one does.
            Without them a shift changes nothing.
    """

    template: Array

    def __init__(
        self,
        template: Array,
        amplitude: Prior | Sequence[float],
        colours: Sequence[Callable[[Band], Array]] = (),
    ) -> None:
        self.template, self.nuisances = template, Priors({"amplitude": amplitude})
        self.colours = colours

    def draw(self, nuisances: Parameters, beams: Beams, *, rng: np.random.Generator) -> Array:
        amplitude = nuisances["amplitude"][:, None]
        if self.colours:
            pairs = zip(self.colours, beams.bands, strict=True)
            each = np.column_stack([nuisances["amplitude"] * own(band) for own, band in pairs])
            amplitude = each.repeat(len(self.template) // len(self.colours), axis=1)
        widened = beams.widen(self.template)
        maps: Array = np.multiply(amplitude[..., None], widened, dtype=np.float32)
        return maps
