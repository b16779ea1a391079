"""From unlensed skies to lensed ones, each through a potential of its own."""

from dataclasses import dataclass

import numpy as np

from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array, Fields
from cmbforge.simulations.harmonics import draw_coefficients, mix, square_root
from cmbforge.simulations.lensing.remapping import Deflection
from cmbforge.simulations.spectra.lensing import LensingSpectra

SECONDS_PER_POINT = 1.2e-7  # of the grid, for each map that is remapped


def default_reach(lmax: int, fields: Fields) -> int:
    """The last multipole to remap. Most of B comes from E and φ between ℓ = 200 and 1000."""
    return lmax + 256 if fields == "T" else max(1024, lmax + 512)


def grid_degree(lmax: int, reach: int, fields: Fields) -> int:
    """Lensing spreads power up to twice the `reach`. B is faint enough for all of it to matter."""
    return lmax + (min(2 * reach, reach + 256) if fields == "T" else 2 * reach)


@dataclass(frozen=True)
class Lens:
    """It remaps T and E by a φ that is drawn with its correlation to them.

    The skies then have the ISW-lensing bispectrum and the lensing trispectrum. The power that
    comes from beyond the remapped multipoles is added as a Gaussian field, by `remainder`.
    """

    spectra: LensingSpectra
    fields: Fields

    @property
    def lmax(self) -> int:
        """Of the lensed skies."""
        return len(self.spectra.lensed) - 1

    @property
    def added_power(self) -> Array:
        """The change that lensing makes in C_ℓ of T, E or both, `(field, ℓ)` in µK²."""
        change = self.spectra.lensed - self.spectra.unlensed[: self.lmax + 1]
        power: Array = np.einsum("lff->fl", change)[self._scalars]
        return power

    def of_fields(self, spectra: Array) -> Array:
        """From `(ℓ, 3, 3)` between T, E and B to those of its own harmonic fields."""
        rows = np.array(["TEB".index(field) for field in HARMONIC_FIELDS[self.fields]])
        return spectra[:, rows[:, None], rows]

    def draw(self, *, rng: np.random.Generator) -> Array:
        """One remapped sky, `(field, mode)` in µK."""
        unlensed, potential = self._unlensed(rng)
        return self._deflection(potential)(unlensed, self.lmax)

    def remap(self, gaussian: Array, others: Array, *, rng: np.random.Generator) -> Array:
        """One given sky, to which it adds the finer multipoles and a potential.

        Args:
            gaussian: Its unlensed Gaussian part in µK, `(field, mode)`, up to `lmax`.
            others: More that is to go through the same lens, `(part, field, mode)`.
            rng: The source of all random numbers.

        Returns:
            The Gaussian part and then the others, remapped, `(1 + part, field, mode)`.
        """
        (unlensed, potential), scalars = self._unlensed(rng), self._scalars
        count, modes = len(unlensed), gaussian.shape[-1]
        covariance = self.spectra.unlensed[: self.lmax + 1]
        inverse = np.linalg.pinv(covariance[:, scalars, scalars], hermitian=True)
        change = (gaussian[:count] - unlensed[:, :modes]).T[:, None]
        potential[:modes] += mix(covariance[:, 2:, scalars] @ inverse, change)[:, 0, 0]
        unlensed[:, :modes] = gaussian[:count]
        deflection = self._deflection(potential)
        return np.stack([deflection(part, self.lmax) for part in [unlensed, *others[:, :count]]])

    def remainder(self, missing: Array, *, rng: np.random.Generator) -> Array:
        """A Gaussian sky `(field, mode)` with the positive part of spectra `(ℓ, field, field)`."""
        root = square_root(missing)
        coefficients: Array = draw_coefficients((root @ root)[None], rng=rng)[0]
        return coefficients

    @property
    def _scalars(self) -> slice:
        return slice("T" not in self.fields, 1 + ("Q" in self.fields))

    def _unlensed(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """T, E or both, `(field, mode)`, and φ, `(mode,)`."""
        rows = np.append(np.arange(2)[self._scalars], 2)
        drawn = draw_coefficients(self.spectra.unlensed[None, :, rows[:, None], rows], rng=rng)[0]
        return drawn[:-1], drawn[-1]

    def _deflection(self, potential: Array) -> Deflection:
        degree = grid_degree(self.lmax, len(self.spectra.unlensed) - 1, self.fields)
        return Deflection(potential, degree, self.fields)
