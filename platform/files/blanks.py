"""Unseen pixels that a file does not mark as such: they hold zero, or one other value."""

import math

import numpy as np

from cmbforge.simulations.conventions import Array

_CHANCE = 1e-9  # for each field of each map, of which an import has many
_FEWEST = 3
_NEIGHBOURS = 256  # distinct values on either side
_CROWDING = 2  # a smooth map lingers at some values


def mark_blanks(maps: Array, kept: Array | None = None) -> None:
    """Set the blank cells of the kept sky to NaN, in `maps`, `(sample, field, cell)`.

    A blank is a value that a field holds far more often than the values next to it: zero where a
    map was multiplied by a mask, or what became of that zero when the mean was taken out. The
    zeros that chance leaves in a rounded map are no blanks.
    """
    zero = maps == 0
    repeated = np.zeros_like(zero)
    # Flat, as that is several times quicker. A repeat across two fields does no harm.
    np.equal(maps.ravel()[1:], maps.ravel()[:-1], out=repeated.ravel()[1:])
    suspect = zero | repeated if kept is None else (zero | repeated) & kept
    for row in zip(*np.nonzero(suspect.any(axis=-1)), strict=True):
        field = maps[row]
        values, counts = np.unique(field[suspect[row]], return_counts=True)
        candidates = (values == 0) | (counts == counts.max())
        if (values := values[candidates & (counts >= _FEWEST)]).size:
            seen = np.isfinite(field) if kept is None else np.isfinite(field) & kept
            distinct, counts = np.unique(field[seen], return_counts=True)
            for value in {values[0], values[np.abs(values).argmin()]}:
                if _is_blank(distinct, counts, int(np.searchsorted(distinct, value))):
                    field[seen & (field == value)] = np.nan


def _is_blank(distinct: Array, counts: Array, place: int) -> bool:
    """Whether one of a field's distinct values is commoner than rounding can make it."""
    if len(distinct) < 3:
        return True
    near = slice(max(0, place - _NEIGHBOURS), place + _NEIGHBOURS + 1)
    gaps = np.diff(distinct[near].astype(float))
    by_density = gaps.min() * (counts[near].sum() - counts[place]) / gaps.sum()
    beside = np.r_[counts[max(0, place - 2) : place], counts[place + 1 : place + 3]]
    expected = _CROWDING * max(by_density, beside.max() - 1)
    count, trials = (counts[place], 1) if distinct[place] == 0 else (counts[place] - 1, len(counts))
    log_poisson = count * math.log(expected) - expected - math.lgamma(count + 1)
    return bool(count > expected and log_poisson < math.log(_CHANCE / trials))
