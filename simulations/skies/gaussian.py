"""Gaussian skies from their power spectra."""

import numpy as np
from numpy.typing import ArrayLike

from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import draw_coefficients
from cmbforge.simulations.sphere.rings import check_nside
from cmbforge.simulations.sphere.transform import synthesise

SKIES_PER_BATCH = 32
CELLS_PER_BATCH = 2**24


def gaussian_maps(
    nside: int,
    tt: ArrayLike | None = None,
    ee: ArrayLike | None = None,
    bb: ArrayLike | None = None,
    te: ArrayLike | None = None,
    *,
    rng: np.random.Generator,
) -> Array:
    """One Gaussian sky for each row of the spectra. No beam or pixel window is applied.

    Args:
        nside: The maps' resolution, a power of two.
        tt: C_ℓ in µK², `(sample, lmax + 1)`, or None for zero.
        ee: The same of E. Polarisation starts at ℓ = 2.
        bb: The same of B.
        te: The same between T and E, which needs `tt` and `ee`.
        rng: The source of all random numbers.

    Returns:
        Float32 NESTED maps in µK, `(sample, field, cell)`. The fields are T for `tt` alone, QU for
        `ee` or `bb` without it, and TQU for both.

    Raises:
        InputError: If the spectra differ in shape, are negative or not finite, or have te² above
            tt × ee.
    """
    check_nside(nside)
    given = {"tt": tt, "ee": ee, "bb": bb, "te": te}
    spectra = {name: np.asarray(rows, float) for name, rows in given.items() if rows is not None}
    _check_spectra(spectra)
    fields = ("t" if "tt" in spectra else "") + ("eb" if spectra.keys() & {"ee", "bb"} else "")
    count, length = next(iter(spectra.values())).shape

    maps = np.empty((count, len(fields), cell_count(nside)), np.float32)
    size = min(SKIES_PER_BATCH, max(CELLS_PER_BATCH // cell_count(nside), 1))
    for start in range(0, count, size):
        batch = slice(start, start + size)
        covariance = np.zeros((len(maps[batch]), length, len(fields), len(fields)))
        for name, spectrum in spectra.items():
            first, second = map(fields.index, name)
            covariance[..., first, second] = covariance[..., second, first] = spectrum[batch]
        maps[batch] = synthesise(draw_coefficients(covariance, rng=rng), nside)
    return maps


def _check_spectra(spectra: dict[str, Array]) -> None:
    if "te" in spectra and not {"tt", "ee"} <= spectra.keys():
        raise InputError("te correlates T with E: give tt and ee as well.")
    if not spectra:
        raise InputError("There is no spectrum: give at least one of tt, ee and bb.")
    for name, spectrum in spectra.items():
        if spectrum.ndim != 2 or spectrum.shape[1] == 0:
            raise InputError(
                f"{name} has shape {spectrum.shape}: give (samples, lmax + 1), for instance "
                f"np.tile({name}, (samples, 1))."
            )
        if not np.isfinite(spectrum).all():
            raise InputError(f"{name} is not finite everywhere: replace its NaN or infinite C_ℓ.")
        if name != "te" and (spectrum < 0).any():
            raise InputError(f"{name} has negative power: give C_ℓ of zero or more.")
    if len({spectrum.shape for spectrum in spectra.values()}) > 1:
        shapes = ", ".join(f"{name} {spectrum.shape}" for name, spectrum in spectra.items())
        raise InputError(f"The spectra differ in shape ({shapes}): give them all the same.")
    if "te" in spectra:
        # The margin lets through a perfect correlation that was rounded to float32.
        excess = spectra["te"] ** 2 > (1 + 1e-6) * spectra["tt"] * spectra["ee"]
        if excess.any():
            ell = np.argwhere(excess)[0, 1]
            raise InputError(f"te is too large at ℓ = {ell}: keep te² at or below tt × ee.")
