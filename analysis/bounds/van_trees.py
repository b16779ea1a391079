"""The van Trees inequality: the least mean square error of any estimator, biased or not.

It needs a prior that falls smoothly to 0 at its edges, so the skies are reweighted by `taper`.
Errors and information are those of each parameter's `UnitCube.coordinates`.
"""

import numpy as np

from cmbforge.analysis.unit_cube import CENTRES, UnitCube
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors


def taper(priors: Priors, points: Array) -> Array:
    """Weights 2 sin²(π F), `(sample, parameter)`, where F is the prior's share below the point.

    Their mean is 1 under any prior.
    """
    columns = zip(priors.values(), points.T, strict=True)
    shares = np.column_stack([prior.share_below(values) for prior, values in columns])
    weights: Array = 2 * np.sin(np.pi * shares) ** 2
    return weights


def tapered_mean(priors: Priors, points: Array, information: Array) -> Array:
    """From the information on each parameter, `(point, parameter)`, at points that fill the prior
    evenly, to the mean information on its coordinate, `(parameter,)`.
    """
    cube = UnitCube(priors)
    on_coordinates = information * (cube.stretch(points) / cube.width) ** 2
    mean: Array = np.mean(taper(priors, points) * on_coordinates, axis=0)
    return mean


def least_square_error(priors: Priors, information: Array) -> Array:
    """1 / (the `tapered_mean` information of the maps + that of the tapered prior q).

    The latter is 4 ∫ (d√q)², which is 4π² / width² for a uniform prior.
    """
    cube = UnitCube(priors)
    density = np.diff(cube.shares).clip(0) * len(CENTRES)
    root = np.sqrt(density * taper(priors, cube.points(CENTRES[:, None])).T)
    own = 4 * len(CENTRES) * np.sum(np.diff(root, prepend=0, append=0) ** 2, axis=1)
    least: Array = 1 / (information + own / cube.width**2)
    return least
