"""A map taken to another grid, frame and beam in harmonic space."""

import numpy as np

from cmbforge.simulations.conventions import Array, multipoles, nside_of
from cmbforge.simulations.least_squares import analyse
from cmbforge.simulations.sphere.constrained_fill import fill_gaps, is_as_smooth
from cmbforge.simulations.sphere.frames import Frame, rotate
from cmbforge.simulations.sphere.hierarchy import average_to, mask_at
from cmbforge.simulations.sphere.pixel_window import pixel_window
from cmbforge.simulations.sphere.transform import adjoint, synthesise

FILL_SEED = 0
FILL_BAND = 2.5  # times lmax. The seam of a fill that stops nearer loses power below lmax
MIXING_MULTIPOLE = 8
SAME_BEAM = 1e-3
_ROWS = {1: [0], 2: [1, 1], 3: [0, 1, 1]}  # of a (temperature, polarisation) window


def resample(
    maps: Array,
    kept: Array | None,
    frame: Frame,
    change: Array,
    nside: int,
    *,
    twice: bool = False,
    dipole: bool = True,
) -> Array:
    """One sky `(field, cell)` in `frame` as Galactic `(fill, field, cell)`, at no finer an `nside`.

    Its coefficients up to lmax are multiplied by `change`, `(2, lmax + 1)`, and the rest dropped.
    A finer map also loses its own pixel window. Cells that are not `kept` are filled with a sky
    that continues the kept one, so that the cut leaves no edge to ring. With `twice` they are
    filled in two opposite ways, whose difference shows what that guess is worth. Without
    `dipole` they add no monopole or dipole, which a wide beam would spread into the kept sky.

    A pure rotation only interpolates, and takes from those cells no more than the cut's rim. There
    the map's own values beat any fill, and are used if they already continue the kept sky.
    """
    lmax = change.shape[-1] - 1
    own = nside_of(maps)
    # Averaging cells only widens the pixel window, and aliases little with 2 nside beyond 4 lmax.
    working = min(own, max(2 * nside, 1 << (2 * lmax).bit_length()))
    maps = average_to(maps, working).astype(np.float64)
    fills = maps[None]
    if kept is not None and not kept.all():
        band, kept = min(round(FILL_BAND * lmax), 3 * working - 1), mask_at(kept, working)
        filled = fill_gaps(
            maps, kept, _deviates(maps, kept, frame, band), twice=twice, dipole=dipole
        )
        only_rotated = own == nside and np.allclose(change, 1, atol=SAME_BEAM)
        if not (only_rotated and is_as_smooth(maps, filled[0], band)):
            fills = filled
    if own > nside:
        window = pixel_window(working, lmax)
        change = np.divide(change, window, out=np.zeros_like(change), where=window > 0)
    coefficients = analyse(fills, lmax) * change[_ROWS[len(maps)]][:, multipoles(lmax)]
    return synthesise(rotate(coefficients, frame, "galactic"), nside)


def _deviates(maps: Array, kept: Array, frame: Frame, band: int) -> Array:
    """Unit normal `(field, mode)` for the fill, the same for one sky however it was stored.

    One fixed draw would shift the estimates of all skies alike. So several fixed draws are mixed,
    in the proportions of a few of the kept sky's own coefficients.
    """
    ell = min(MIXING_MULTIPOLE, band)
    cut = np.where(kept, maps - maps[:, kept].mean(axis=1, keepdims=True), 0)
    shares = rotate(adjoint(cut[None], ell), frame, "galactic")[0, 0, ell**2 :]
    shares = shares / np.linalg.norm(shares) if shares.any() else np.ones(1)
    rng = np.random.default_rng(FILL_SEED)
    white = sum(share * rng.standard_normal((len(maps), (band + 1) ** 2)) for share in shares)
    return rotate(np.asarray(white), "galactic", frame)
