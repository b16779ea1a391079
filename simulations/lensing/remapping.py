"""The remapping of one sky by one lensing potential, on ducc0's non-uniform transform."""

import numpy as np
import scipy

from cmbforge.simulations.conventions import Array, Fields, lmax_of, multipoles
from cmbforge.simulations.harmonics import from_healpy, to_healpy

ACCURACY = 1e-5  # of the interpolation, over the map's rms


class Deflection:
    """Where a potential φ, `(mode,)`, sends each point of a Gauss-Legendre grid.

    The grid integrates exactly up to a total `degree`.
    """

    def __init__(self, potential: Array, degree: int, fields: Fields) -> None:
        from ducc0 import misc, sht

        self.fields, reach = fields, lmax_of(potential)
        rings, length = self.shape = degree // 2 + 1, scipy.fft.next_fast_len(degree + 1, real=True)
        self._solid_angles = misc.GL_weights(rings, length).astype(np.float32)[:, None]
        ell = multipoles(reach)
        gradient = sht.synthesis_2d(
            alm=to_healpy(potential * np.sqrt(ell * (ell + 1)).astype(np.float32))[None],
            spin=1,
            lmax=reach,
            geometry="GL",
            ntheta=rings,
            nphi=length,
            mode="GRAD_ONLY",
        )
        self._angles = misc.get_deflected_angles(
            theta=misc.GL_thetas(rings),
            phi0=np.zeros(rings),
            nphi=np.full(rings, length, np.uint64),
            ringstart=length * np.arange(rings, dtype=np.uint64),
            deflect=gradient.astype(float).reshape(2, -1).T,
            calc_rotation=fields != "T",
        )

    def maps(self, unlensed: Array) -> Array:
        """From T, E or both, `(field, mode)`, to lensed T, Q and U, `(field, ring, longitude)`."""
        from ducc0 import misc, sht

        alm, maps = to_healpy(unlensed.astype(np.float32, copy=False)), []
        shared = {"loc": self._angles[:, :2], "lmax": lmax_of(unlensed), "epsilon": ACCURACY}
        if "T" in self.fields:
            maps += list(sht.synthesis_general(alm=alm[:1], spin=0, **shared))
        if "Q" in self.fields:
            turned = np.empty(len(self._angles), np.complex64)
            parts = turned.view(np.float32).reshape(-1, 2).T
            sht.synthesis_general(alm=alm[-1:], map=parts, spin=2, mode="GRAD_ONLY", **shared)
            misc.lensing_rotate(turned, self._angles[:, 2].astype(np.float32), 2)
            maps += list(parts)
        return np.reshape(maps, (-1, *self.shape))

    def __call__(self, unlensed: Array, lmax: int) -> Array:
        """From T, E or both, `(field, mode)`, to lensed T, E and B from ℓ = 2 to `lmax`."""
        from ducc0.sht import adjoint_synthesis_2d

        weighted = self.maps(unlensed) * self._solid_angles
        parts = np.split(weighted, [int("T" in self.fields)])
        alms = [
            adjoint_synthesis_2d(map=part, spin=spin, lmax=lmax, geometry="GL")
            for spin, part in zip((0, 2), parts, strict=True)
            if len(part)
        ]
        lensed = from_healpy(np.concatenate(alms))
        lensed[:, :4] = 0  # as in all of the CMB's own skies
        return lensed
