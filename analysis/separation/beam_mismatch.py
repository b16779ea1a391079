"""What unlike beams do to a foreground on a cut sky.

The mask carries power from one multipole to another, where a channel's beam is then exchanged by
the wrong factor. So even a rigid foreground is not quite the same field in every channel.
"""

import numpy as np

from cmbforge.analysis.separation.powers import ChannelPowers
from cmbforge.simulations.conventions import Array

TYPICAL_SLOPE = -2.7  # of a foreground's C_ℓ
COUPLING_WIDTH = 2.0  # in ℓ. Beyond it a sharp edge spreads power as 1 / Δℓ²
SHAPES = 2


def beam_mismatch(powers: ChannelPowers, windows: Array) -> Array:
    """The relative error in what each channel reads of a foreground, `(slot, 1 + shape, channel)`.

    First is its mean over the power in the slot, and then its largest independent shapes, of which
    there are none if the beams are alike. `windows` are `Response.windows`.
    """
    edges, changes = powers.quadratic.edges, powers.beam_changes[..., : windows.shape[1]]
    if np.ptp(changes, axis=0).max() < 1e-6:
        return np.zeros((len(windows), 1, len(changes)))
    source, found = np.arange(changes.shape[-1]), []
    for (band, field), window in zip(np.argwhere(powers.slots), windows, strict=True):
        read, own = np.arange(*edges[band : band + 2]), changes[:, field].clip(1e-6)
        shares = 1 / (1 + ((read[:, None] - source) / COUPLING_WIDTH) ** 2)
        shares *= np.einsum("lff->l", window) * source.clip(1) ** TYPICAL_SLOPE / shares.sum(axis=0)
        errors = (own[:, read, None] / own[:, None] - 1).reshape(len(own), -1)
        covariance = np.cov(errors, aweights=shares.ravel(), bias=True)
        variances, axes = np.linalg.eigh(covariance)
        shapes = (axes * np.sqrt(variances.clip(0))).T[-SHAPES:]
        found.append([np.average(errors, 1, shares.ravel()), *shapes])
    return np.array(found)
