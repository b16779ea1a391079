"""Maps transformed by the plain sum over cells, and the spectra of what that gives."""

from cmbforge.simulations.conventions import Array, cell_area, nside_of
from cmbforge.simulations.harmonics import auto_spectra
from cmbforge.simulations.sphere.transform import adjoint


def pseudo_coefficients(maps: Array, lmax: int) -> Array:
    """`(..., field, mode)` of `(..., field, cell)`, with no correction for a mask or the grid."""
    coefficients = adjoint(maps.reshape(-1, *maps.shape[-2:]), lmax)
    coefficients *= cell_area(nside_of(maps))
    return coefficients.reshape(*maps.shape[:-1], (lmax + 1) ** 2)


def pseudo_spectra(maps: Array, lmax: int) -> Array:
    """The pseudo-C_ℓ of T, EB or TEB, float64 `(..., field, ℓ)`, not divided by f_sky."""
    return auto_spectra(pseudo_coefficients(maps, lmax))
