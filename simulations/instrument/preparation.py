"""The last steps of an observation, which simulated and real maps go through alike."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.sphere.masks import dipole_basis


@dataclass(frozen=True)
class Preparation:
    """Regularising noise, the mask `(cell,)`, and the removal of the dipole, in that order."""

    fields: Fields
    mask: Array
    remove_dipole: bool = False
    """Whether the monopole and dipole of T are fitted on the kept sky and taken out."""
    regularising_noise: float = 0.0
    """µK of white noise in each cell, to bury small scales that the model does not describe."""

    def __call__(self, maps: Array, *, rng: np.random.Generator) -> Array:
        """Regularise, mask and clean `maps`, `(sample, channel × field, cell)`, in place."""
        if self.regularising_noise:
            maps += self.regularising_noise * rng.standard_normal(maps.shape, dtype=np.float32)
        return self.project(maps)

    def project(self, maps: Array) -> Array:
        """The linear steps alone, in place."""
        if not self.mask.all():
            np.copyto(maps, 0, where=~self.mask)
        if self.remove_dipole and "T" in self.fields:
            temperature = maps[..., :: len(self.fields), :]
            temperature -= np.tensordot(temperature, self._dipoles.T, 1) @ self._dipoles
        return maps

    @cached_property
    def _dipoles(self) -> Array:
        return dipole_basis(self.mask)
