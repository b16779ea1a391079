"""Tests of Accuracy with Random Points (TARP: Lemos et al. 2023, arXiv:2302.03026).

The share of a posterior that is nearer to a reference point than the truth is, is uniform over
maps if the posterior is right. That holds for any point and distance that know nothing of the
truth beyond what the map says. Here both follow each posterior: a point from the prior would be
far from a narrow one, and see only its projection on a line, which hides a wrong correlation.
"""

from typing import Any

import numpy as np

from cmbforge.simulations.conventions import Array

PROBABILITIES = np.arange(101) / 100
BAND_CHANCE = 0.01  # that a sound curve leaves its band anywhere
BATCH = 64  # maps, whose draws stay in the cache


def joint_ranks(draws: Array, truth: Array, offsets: Array) -> Array:
    """The share of each map's draws that are nearer to its reference point than the truth is.

    Distances are Mahalanobis', by the covariance of the map's own draws.

    Args:
        draws: `(sample, draw, parameter)`.
        truth: `(sample, parameter)`.
        offsets: Of the reference points from the draws' means, along the axes of the Cholesky
            factor of that covariance and in its units, `(sample, parameter)`.

    Returns:
        From 0 to 1, `(sample,)`. It means nothing for a map whose draws are NaN.
    """
    ranks = np.empty(len(truth), np.float32)
    for start in range(0, len(truth), BATCH):
        rows = slice(start, start + BATCH)
        points = np.concatenate([truth[rows, :, None], draws[rows].swapaxes(1, 2)], axis=2)
        points = np.ascontiguousarray(points, np.float64)
        points -= points[..., 1:].mean(axis=2, keepdims=True)
        away = _whitening(points[..., 1:]) @ points - offsets[rows, :, None]
        squares = np.einsum("spd,spd->sd", away, away)
        ranks[rows] = np.mean(squares[:, 1:] < squares[:, :1], axis=1)
    return ranks


def _whitening(centred: Array) -> Array:
    """From `(sample, parameter, draw)`. Draws that lie on a line or at a point get one too."""
    covariance = np.nan_to_num(centred @ centred.swapaxes(1, 2) / centred.shape[2])
    variances = np.einsum("spp->sp", covariance)
    variances += np.where(variances > 0, 1e-10 * variances, 1)
    whitening: Array = np.linalg.inv(np.linalg.cholesky(covariance))
    return whitening


def joint_coverage(ranks: Array) -> dict[str, Any]:
    """How often the balls that hold each probability hold the truth, from `joint_ranks`.

    `chance_deviation` is the bound of Dvoretzky, Kiefer and Wolfowitz on `largest_deviation`.
    """
    count = len(ranks)
    covered = np.searchsorted(np.sort(ranks), PROBABILITIES) / count
    covered[-1] = 1  # all of space, and so beyond the farthest draw too
    errors = np.sqrt(covered * (1 - covered) / count)
    return {
        "size": count,
        "probability": PROBABILITIES,
        "coverage": covered,
        "coverage_68": float(covered[68]),
        "coverage_68_error": float(errors[68]),
        "coverage_95": float(covered[95]),
        "coverage_95_error": float(errors[95]),
        "largest_deviation": float(np.abs(covered - PROBABILITIES).max()),
        "chance_deviation": float(np.sqrt(np.log(2 / BAND_CHANCE) / (2 * count))),
    }
