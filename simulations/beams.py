"""Beam transfer functions, and the beams through which a batch of skies is seen."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cmbforge.simulations.bands import Band
from cmbforge.simulations.conventions import Array, cell_area, lmax_of, multipoles
from cmbforge.simulations.least_squares import analyse
from cmbforge.simulations.sphere.transform import adjoint, synthesise


def gaussian_beam(fwhm_arcmin: float, lmax: int) -> Array:
    """B_ℓ of a Gaussian beam for temperature and polarisation, `(2, lmax + 1)`.

    A field of spin s is damped by exp(−(ℓ(ℓ + 1) − s²) σ² / 2) (Challinor et al. 2000).
    """
    sigma = np.radians(fwhm_arcmin / 60) / np.sqrt(8 * np.log(2))
    ell = np.arange(lmax + 1)
    spin = np.array([[0], [2]])
    beam: Array = np.exp(-(ell * (ell + 1) - spin**2) * sigma**2 / 2)
    return beam


@dataclass(frozen=True)
class Beams:
    """Every channel's beam for `count` skies, whose widths may differ from sky to sky."""

    nside: int
    count: int
    transfers: Sequence[Array]
    """Each channel's at its nominal width, with any pixel window, `(field, ℓ)`."""
    changes: Sequence[Array | None]
    """The factor by which each sky's differs from that, `(sample, field, ℓ)`; None for none."""
    bands: Sequence[Band] = ()
    """Each channel's frequencies, for each sky if they are shifted. Empty if any is unknown."""

    @property
    def lmax(self) -> int:
        """The sky's highest multipole."""
        return int(self.transfers[0].shape[-1]) - 1

    def see(self, coefficients: Array) -> Array:
        """From a sky that all channels share, `(sample, field, mode)`, to noiseless maps."""
        return self.see_each([coefficients] * len(self.transfers))

    def see_each(self, coefficients: Sequence[Array]) -> Array:
        """From each channel's own `(sample, field, mode)` to `(sample, channel × field, cell)`."""
        # One channel at a time: the rounding of a seed's maps depends on the size of the batch.
        seen = [synthesise(own, self.nside) for own in self._damped(coefficients)]
        return seen[0] if len(seen) == 1 else np.concatenate(seen, axis=1)

    def smooth(self, maps: Array) -> Array:
        """From each channel's unbeamed `(sample, channel, field, cell)` to what `see_each` gives.

        The analysis is the plain adjoint. It alters the smallest scales by a few percent, but
        alike in every channel. Even with no beam the result has the sky's band limit, at which a
        bright plane rings.
        """
        lmax = min(self.lmax, 3 * self.nside - 1)
        coefficients = adjoint(maps.reshape(-1, *maps.shape[2:]), lmax) * cell_area(self.nside)
        each = self._damped(list(coefficients.reshape(*maps.shape[:3], -1).swapaxes(0, 1)))
        together = np.stack(list(each), axis=1).reshape(coefficients.shape)
        return synthesise(together, self.nside).reshape(len(maps), -1, maps.shape[-1])

    def widen(self, maps: Array) -> Array:
        """From `(channel × field, cell)` at the nominal widths to maps for each sky, or for all."""
        if all(change is None for change in self.changes):
            return maps[None]
        widened = np.repeat(maps[None], self.count, axis=0)
        for own, change in zip(np.split(widened, len(self.changes), 1), self.changes, strict=True):
            if change is not None:
                lmax = min(change.shape[-1], 3 * self.nside) - 1
                difference = analyse(own[:1], lmax) * (change - 1)[..., multipoles(lmax)]
                own += synthesise(difference.astype(own.dtype), self.nside)
        return widened

    def _damped(self, coefficients: Sequence[Array]) -> Iterator[Array]:
        for own, transfer, change in zip(coefficients, self.transfers, self.changes, strict=True):
            transfer = transfer if change is None else transfer * change
            if np.any(transfer != 1):
                own = own * transfer[..., multipoles(lmax_of(own))].astype(np.float32)
            yield own
