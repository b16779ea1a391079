"""The few spectra by which maps are weighted, where no one suits the whole prior."""

import numpy as np
import scipy

from cmbforge.simulations.conventions import Array

MAX_WEIGHTINGS = 4


def typical_spectra(spectra: Array, count: int | None) -> Array:
    """The mean spectra of `count` groups of similar ones, `(count, field, ℓ)`.

    By default there is one group, or several if the spectra's shapes differ by over a factor e.
    """
    shapes = np.log(spectra + 1e-12 * spectra.max()).reshape(len(spectra), -1)
    if count is None:
        count = MAX_WEIGHTINGS if shapes.var(axis=0).mean() > 1 else 1
    if count == 1 or len(spectra) < count:
        mean: Array = spectra.mean(axis=0, keepdims=True)
        return mean
    rng = np.random.default_rng(0)
    _, groups = scipy.cluster.vq.kmeans2(shapes, count, iter=30, minit="++", rng=rng)
    return np.stack([spectra[groups == group].mean(axis=0) for group in np.unique(groups)])
