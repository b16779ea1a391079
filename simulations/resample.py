"""A map taken to another grid, frame and beam in harmonic space."""

import numpy as np

from cmbforge.simulations.conventions import Array, multipoles, nside_of
from cmbforge.simulations.frames import Frame, rotate
from cmbforge.simulations.gap_filling import fill_gaps, is_as_smooth
from cmbforge.simulations.least_squares import analyse
from cmbforge.simulations.pixel_window import pixel_window
from cmbforge.simulations.regrid import average_to, mask_at
from cmbforge.simulations.transform import synthesise

FILL_SEED = 0
SAME_BEAM = 1e-3
_ROWS = {1: [0], 2: [1, 1], 3: [0, 1, 1]}  # of a (temperature, polarisation) window


def resample(maps: Array, kept: Array | None, frame: Frame, change: Array, nside: int) -> Array:
    """One sky `(field, cell)` in `frame` as a Galactic map at `nside`, no finer than its own.

    Its coefficients up to lmax are multiplied by `change`, `(2, lmax + 1)`, and the rest dropped.
    A finer map also loses its own pixel window. Cells that are not `kept` are filled with a sky
    that continues the kept one, so that the cut leaves no edge to ring.

    A pure rotation only interpolates, and takes from those cells no more than the cut's rim. There
    the map's own values beat any fill, and are used if they already continue the kept sky.
    """
    lmax = change.shape[-1] - 1
    own = nside_of(maps)
    # Averaging cells only widens the pixel window, and aliases little with 2 nside beyond 4 lmax.
    working = min(own, max(2 * nside, 1 << (2 * lmax).bit_length()))
    maps = average_to(maps, working).astype(np.float64)
    if kept is not None and not kept.all():
        band = min(3 * lmax // 2, 3 * working - 1)
        # The same numbers in every frame, so that one sky gets one fill however it was stored.
        white = np.random.default_rng(FILL_SEED).standard_normal((len(maps), (band + 1) ** 2))
        filled = fill_gaps(maps, mask_at(kept, working), rotate(white, "galactic", frame))
        only_rotated = own == nside and np.allclose(change, 1, atol=SAME_BEAM)
        if not (only_rotated and is_as_smooth(maps, filled, band)):
            maps = filled
    if own > nside:
        window = pixel_window(working, lmax)
        change = np.divide(change, window, out=np.zeros_like(change), where=window > 0)
    coefficients = analyse(maps[None], lmax) * change[_ROWS[len(maps)]][:, multipoles(lmax)]
    resampled: Array = synthesise(rotate(coefficients, frame, "galactic"), nside)[0]
    return resampled
