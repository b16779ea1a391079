"""Choose the few radii that stand in for all of them."""

import numpy as np

from cmbforge.simulations.conventions import Array


def select_greedily(covariances: Array, targets: Array, tolerance: float) -> Array:
    """Indices of the candidates that leave at most `tolerance` of the targets' mean variance.

    Forward selection, for several least-squares problems that must share their regressors.
    `covariances` is `(problem, candidate, candidate)`. `targets` is the covariance of each
    unit-variance target with each candidate, `(problem, target, candidate)`. If the candidates
    cannot reach the tolerance, the selection ends when one more no longer helps.
    """
    covariances, targets = covariances.copy(), targets.copy()
    floor = 1e-9 * covariances.diagonal(axis1=1, axis2=2).max(axis=1, keepdims=True)
    chosen: list[int] = []
    unexplained = 1.0
    while unexplained > tolerance:
        variances = covariances.diagonal(axis1=1, axis2=2)
        precisions = (variances > floor) / np.maximum(variances, floor)
        gains = (targets**2 * precisions[:, None]).mean(axis=(0, 1))
        best = int(gains.argmax())
        if gains[best] < 1e-3 * tolerance:
            break
        chosen.append(best)
        unexplained -= gains[best]
        regression = covariances[:, None, best] * precisions[:, best, None, None]
        targets -= targets[..., best, None] * regression
        covariances -= covariances[..., best, None] * regression
    return np.sort(chosen)
