"""Dividing the user's maps between training, validation and test, so that no sky is in two."""

import numpy as np

from cmbforge.platform.experiment.schema import DataSettings
from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.errors import InputError


def split_by_sky(
    skies: Array, proportions: DataSettings, *, rng: np.random.Generator
) -> dict[Split, Array]:
    """Each split's row numbers, shuffled: whole skies, in proportions as near as they allow."""
    _, sky_of_row, counts = np.unique(skies, return_inverse=True, return_counts=True)
    order = rng.permutation(len(counts))
    ends = np.cumsum(counts[order])
    last_test_start = np.count_nonzero(ends <= len(skies) - 2)  # a test needs two maps
    if last_test_start < 2:
        raise InputError(
            f"{len(skies)} maps of {len(counts)} skies are too few to divide between training, "
            "validation and test: give more skies."
        )
    shares = np.cumsum([proportions.train, proportions.val, proportions.test])
    nearest = [np.abs(ends - len(skies) * share / shares[-1]).argmin() + 1 for share in shares]
    val_start = min(nearest[0], last_test_start - 1)
    test_start = min(max(nearest[1], val_start + 1), last_test_start)
    split_of_row = np.digitize(np.argsort(order), [val_start, test_start])[sky_of_row]
    return {
        split: rng.permutation(np.flatnonzero(split_of_row == number))
        for number, split in enumerate(SPLITS)
    }
