"""CAMB's radiation transfer functions, and their projection onto spheres of comoving radius r."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import spherical_jn

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.spectra.cosmology import Cosmology, camb_parameters, resolve_cosmology


@dataclass(frozen=True)
class TransferFunctions:
    """The response of a_ℓm to the matter-era potential Φ = (3/5) ζ. Lengths are in Mpc."""

    wavenumbers: Array  # (k,)
    measure: Array  # (k,): (2/π) k² dk
    power: Array  # (k,): P_Φ
    response: Array  # (ℓ, field, k): g_ℓ(k) in µK, zero at ℓ < 2
    horizon: float
    last_scattering: float

    @classmethod
    def compute(cls, cosmology: Cosmology, lmax: int, fields: str, fineness: int = 1) -> Self:
        """Unlensed scalar modes of a flat universe, for `fields` among "T", "E" and "TE".

        `fineness` multiplies the density of the wavenumbers.
        """
        import camb

        settings = resolve_cosmology(cosmology)
        for name in ("omk", "r"):
            if settings.get(name, 0) != 0:
                raise InputError(f"f_NL skies are flat and have no tensors: set {name} to 0.")
        with camb_parameters(settings) as parameters:
            parameters.DoLensing = False
            parameters.NonLinear = "NonLinear_none"
            parameters.max_l = lmax + 100
            parameters.max_eta_k = max(3000, 4 * lmax)
            parameters.Accuracy.lSampleBoost = 50  # every ℓ
            parameters.Accuracy.BessIntBoost = 30  # every k at every ℓ
            parameters.Accuracy.IntkAccuracyBoost = 2 * fineness
            parameters.Accuracy.SourcekAccuracyBoost = 2
            parameters.Accuracy.TimeStepBoost = 2
            results = camb.get_transfer_functions(parameters)
        data = results.get_cmb_transfer_data()

        # CAMB's last wavenumbers are too far apart to follow j_ℓ(kr).
        resolved = np.diff(data.q, prepend=0) * results.tau0 <= 3.1
        k = data.q[np.logical_and.accumulate(resolved)]
        ell = np.arange(2, lmax + 1.0)
        sources = np.array(data.delta_p_l_k[:2, : lmax - 1, : len(k)])
        sources[1] *= np.sqrt((ell + 2) * (ell + 1) * ell * (ell - 1))[:, None]
        response = np.zeros((lmax + 1, len(fields), len(k)))
        for column, field in enumerate(fields):
            response[2:, column] = 5 / 3 * 1e6 * parameters.TCMB * sources["TE".index(field)]
        return cls(
            wavenumbers=k,
            measure=2 / np.pi * k**2 * np.gradient(k),
            power=9 / 25 * 2 * np.pi**2 * parameters.scalar_power(k) / k**3,
            response=response,
            horizon=results.tau0,
            last_scattering=results.tau0 - results.tau_maxvis,
        )

    def spectra(self) -> Array:
        """C_ℓ between the fields, `(ℓ, field, field)` in µK²."""
        spectra: Array = (self.response * self.measure * self.power) @ self.response.mT
        return spectra

    def bessel_functions(self, radii: Array) -> Iterator[Array]:
        """j_ℓ(kr), `(radius, k)`, for each ℓ in turn from 0."""
        return spherical_bessels(len(self.response) - 1, np.outer(radii, self.wavenumbers))


def spherical_bessels(lmax: int, x: Array) -> Iterator[Array]:
    """j_ℓ(x) at x > 0 for ℓ = 0 to `lmax`, to about 1e-8, by upward recurrence.

    The recurrence is unstable where j_ℓ dies away, at x < ℓ. So each value is dropped where it
    falls below 1e-9, before the rounding errors have grown to that size.
    """
    inverse = 1 / x
    previous, current = spherical_jn(0, x), spherical_jn(1, x)
    yield previous
    for ell in range(1, lmax + 1):
        yield current
        trial = np.geomspace(1e-5, ell + 1, 2000)
        first = trial[np.argmax(spherical_jn(ell + 1, trial) > 1e-9)]
        following = current * inverse
        following *= 2 * ell + 1
        following -= previous
        following[x < first] = 0
        previous, current = current, following
