"""An experiment's errors on the spectra: the yardstick for an error in the theory."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array


@dataclass(frozen=True)
class ErrorBars:
    """Cosmic variance and noise, after Knox (1995)."""

    noise: Array
    """Of T, E and B with the beam divided out, `(ℓ, 3)` in µK². Infinite for what is not seen."""
    sky_fraction: float = 1.0

    def for_part(self, factor: float, others: Array | None = None) -> Self:
        """For spectra that are multiplied by `factor`, and added to the `others`, `(ℓ, 3, 3)`."""
        power = 0 if others is None else others.diagonal(axis1=-2, axis2=-1)
        return replace(self, noise=(self.noise + power) / factor)

    def pulls(self, change: Array, spectra: Array) -> Array:
        """A `change` in `spectra`, both `(..., ℓ, 3, 3)`, as independent deviations in σ.

        They are `(..., 4 ℓ)`, and their squares add up to the χ² of the change.
        """
        total = spectra.diagonal(axis1=-2, axis2=-1) + self.noise
        t, e, b = np.moveaxis(np.where(total > 0, total, np.inf) ** -0.5, -1, 0)
        tt, ee, te = change[..., 0, 0] * t**2, change[..., 1, 1] * e**2, change[..., 0, 1] * t * e
        correlation = spectra[..., 0, 1] * t * e
        own = np.maximum(1 - correlation**2, 1e-6)  # the share of E's power that T does not predict
        deviations = [
            tt,
            (te - correlation * tt) * np.sqrt(2 / own),
            (ee - 2 * correlation * te + correlation**2 * tt) / own,
            change[..., 2, 2] * b**2,
        ]
        modes = self.sky_fraction * (2 * np.arange(len(self.noise)) + 1)
        return np.concatenate([np.sqrt(modes / 2) * each for each in deviations], axis=-1)
