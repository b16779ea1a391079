"""How many independent modes the bands of a cut sky have."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

from cmbforge.analysis.bands.quadratic import Quadratic
from cmbforge.simulations.conventions import Array

SMOOTHING = 1.0  # bands


def band_freedom(quadratic: Quadratic, excess: Array) -> Array:
    """The ν at which a change in the power of many neighbouring bands gets its true error bar.

    Args:
        quadratic: What measures the bands.
        excess: The power of simulated skies over its mean, less 1, `(field, band, sky)`.

    Returns:
        `(band, field)`, and 0 where there are no modes.
    """
    modes, edges = quadratic.modes, quadratic.edges
    reach = 2 + 2 / quadratic.instrument.mask.mean()
    gaps = np.subtract.outer(edges[:-1], edges[1:])
    are_near = np.maximum(gaps, gaps.T) < reach
    covariance = excess @ excess.mT / excess.shape[-1] * modes.T[:, None, :]
    # The modes that each degree of freedom takes, which vary slowly from band to band.
    cost = np.maximum((covariance * are_near).sum(axis=-1), np.einsum("fbb->fb", covariance)).T / 2
    total, count = (gaussian_filter1d(x * (modes > 0), SMOOTHING, axis=0) for x in (cost, 1.0))
    freedom: Array = np.divide(modes * count, total, out=np.zeros(modes.shape), where=modes > 0)
    return freedom
