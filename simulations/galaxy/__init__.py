"""Foregrounds, one a file: emission that changes with frequency, and is added to the sky."""

from abc import ABC, abstractmethod

import numpy as np

from cmbforge.simulations.beams import Beams
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Parameters, Priors


class Foreground(ABC):
    """A subclass gives `draw`, and may say more of itself in the attributes."""

    nuisances: Priors = Priors()
    """Its own parameters, which are drawn for each sky, stored, and marginalised over."""
    template: Array | None = None
    """If it is one fixed pattern times the nuisance `amplitude`: that pattern as the channels see
    it, `(channel × field, cell)` in µK. Likelihoods and bounds can allow for no other kind."""

    @abstractmethod
    def draw(self, nuisances: Parameters, beams: Beams, *, rng: np.random.Generator) -> Array:
        """The emission of `beams.count` skies.

        Args:
            nuisances: The value of each of its own for each sky, `(sample,)`.
            beams: Their `see_each` turns each channel's coefficients into maps.
            rng: The source of all its random numbers.

        Returns:
            Maps in µK_CMB, `(sample, channel × field, cell)`.
        """
