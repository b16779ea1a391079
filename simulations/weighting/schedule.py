"""The coefficients of conjugate gradients, fixed once so that they serve for every map."""

from itertools import islice

import numpy as np
from scipy.linalg import eigh_tridiagonal

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.weighting.system import WienerSystem

LADDER = (2, 3, 4, 6, 8, 11, 14, 18, 23, 30, 40, 52, 64)  # the numbers of steps that are tried
TOLERATED_CHANGE = 0.035  # of a row's whitened power, between some steps and twice as many
FEWEST_UNEVEN_STEPS = 11  # for the few largest modes, which tell τ and are lost in that sum
FEWEST_TRIAL_STEPS = 12  # by which the largest eigenvalue has shown itself
FLOOR, FLOOR_NODES, MARGIN = 1e-4, 256, 1.05


def rehearse(system: WienerSystem, maps: int, steps: int | None = None) -> Array:
    """The length and the turn of each step, `(step, 2)`, from so many maps of the system's model.

    Without `steps`, it takes the fewest after which twice as many would change little.
    """
    source = system.typical_source(maps)
    descent = system.descend(source.copy(), jointly=True)
    taken: list[tuple[float, float]] = []
    fewest = FEWEST_UNEVEN_STEPS if np.ptp(system.weights, axis=1).any() else 0
    for count in [steps] if steps else [count for count in LADDER if count >= fewest]:
        wanted = max(count if steps else 2 * count, FEWEST_TRIAL_STEPS)
        for step in islice(descent, wanted - len(taken)):
            taken.append((float(step.length), float(step.turn)))
        schedule = _steadied(np.array(taken), count)
        if steps or _agree(system, system.replay(source.copy(), schedule), step.unknowns):
            break
    return schedule


def _agree(system: WienerSystem, fewer: Array, more: Array) -> bool:
    """Whether two solutions agree in every row, with each mode counted by how well it is seen."""
    errors = system.errors[system.sky.multipoles.clip(max=len(system.errors) - 1)]
    difference, power = (
        np.einsum("sr,sr->r", errors, np.einsum("sprc,sprc->sr", each, each))
        for each in (fewer - more, more)
    )
    return bool(np.all(difference <= TOLERATED_CHANGE * power))


def _steadied(taken: Array, count: int) -> Array:
    """`count` steps for the spectrum that these lengths and turns reveal, with its gaps filled.

    Conjugate gradients exploit the gaps around outlying eigenvalues, and mend the rounding that
    this amplifies as they go. Fixed coefficients cannot mend it. A faint even spectrum under the
    true one keeps them from exploiting any gap.
    """
    lengths, turns = taken[taken[:, 0] > 0].T
    if not len(lengths):
        return np.array([[1, 0]], np.float32)
    diagonal = 1 / lengths + np.r_[0, turns / lengths][:-1]
    values, vectors = eigh_tridiagonal(diagonal, (np.sqrt(turns) / lengths)[:-1])
    even = np.sin(np.pi / 2 * (np.arange(FLOOR_NODES) + 0.5) / FLOOR_NODES) ** 2
    values = np.r_[values, MARGIN * values[-1] * even]
    residual = np.r_[np.abs(vectors[0]), np.sqrt(FLOOR * even**2 / np.sum(even**2))]

    direction, schedule = residual, []
    for _ in range(count):
        size = residual @ residual
        length = size / (direction**2 @ values)
        residual = residual - length * values * direction
        schedule.append((length, residual @ residual / size))
        direction = residual + schedule[-1][1] * direction
    return np.array(schedule, np.float32)
