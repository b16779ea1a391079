"""The few spectra by which maps are weighted, where no one suits the whole prior."""

import numpy as np
import scipy

from cmbforge.simulations.conventions import Array


def differ_widely(spectra: Array) -> bool:
    """Whether `(draw, field, ℓ)` scatter by over a factor e."""
    return bool(_logarithms(spectra).var(axis=0).mean() > 1)


def typical_spectra(spectra: Array, count: int) -> Array:
    """From `(draw, field, ℓ)` to their mean, or to the centres of `count` groups of similar ones.

    A centre is a geometric mean. The arithmetic one would follow the group's strongest member at
    each ℓ, and so let large scales leak into the faint tails of all the others.
    """
    if count == 1 or len(spectra) < count:
        mean: Array = spectra.mean(axis=0, keepdims=True)
        return mean
    shapes, rng = _logarithms(spectra), np.random.default_rng(0)
    _, groups = scipy.cluster.vq.kmeans2(shapes, count, iter=30, minit="++", rng=rng)
    centres = np.exp([shapes[groups == group].mean(axis=0) for group in np.unique(groups)])
    typical: Array = centres.reshape(-1, *spectra.shape[1:]) * spectra.any(axis=0)
    return typical


def _logarithms(spectra: Array) -> Array:
    logarithms: Array = np.log(spectra + 1e-12 * spectra.max()).reshape(len(spectra), -1)
    return logarithms
