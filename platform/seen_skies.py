"""Keeping a model from being scored on skies that it learned from, across stores.

Simulated skies need no record, since each split has random numbers of its own under any seed.
Nor do images, whose split is fixed by their file.
Other skies from files may fall into other splits when the same files go into a second store.
"""

import numpy as np

from cmbforge.platform.store import Store
from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.errors import InputError
from cmbforge.training.streams import in_order

TABLE = "seen_skies"  # its name among a model's tables
NO_SKIES = np.zeros(0, np.int64)


def fingerprints(store: Store, *splits: Split) -> Array:
    """A number for each sky from a file, which is the same in any store made from that file.

    Separate sets of imported maps often share their ids, so there the parameters count too.
    """
    sky = store.experiment.sky
    if not (store.imported or (sky.path and not sky.has_classes)):
        return NO_SKIES
    parts = []
    for split in splits:
        for chunk in in_order(store.split(split)):
            bits = np.ascontiguousarray(chunk.parameters).view(np.int64)
            parts.append(
                chunk.sky ^ np.bitwise_xor.reduce(bits, 1) if store.imported else chunk.sky
            )
    return np.unique(np.concatenate(parts))


def require_unseen_test(store: Store, seen: Array) -> None:
    if seen.size and (count := np.isin(fingerprints(store, "test"), seen).sum()):
        raise InputError(
            f"The model has learned from {count:,} of the test skies in {store.path}: use other "
            "simulations, or make the store with the table, seed and data sizes that it trained on."
        )
