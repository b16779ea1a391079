"""Keeping a model from being scored on skies that it learned from, across stores.

Simulated skies need no record, since each split has random numbers of its own under any seed.
Nor do images, whose split is fixed by their file.
Other skies from files may fall into other splits when the same files go into a second store.
A model keeps their fingerprints, and of imported skies also sketches, which know a sky under any
name and with other noise.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from cmbforge.analysis.provenance import shared_skies
from cmbforge.analysis.provenance.sketches import SketchWhitening, unit_vectors
from cmbforge.platform.parts.tables import Tables
from cmbforge.platform.store.dataset import Dataset
from cmbforge.platform.store.sketching import sketch_splits
from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.samples import Samples

TABLE = "seen_skies"  # the fingerprints that have no sketches, and the start of the others' names
ENOUGH_SKIES = 50  # for a mean, or to tell from the maps alone that they were seen
SAME_VALUE = 1e-3  # of a parameter's range, for values that were rounded in writing


def tables_after(store: Dataset, earlier: Mapping[str, Array]) -> Tables:
    """What a model keeps that learns from `store`, having started from one with these tables."""
    kept = {name: table for name, table in earlier.items() if name.startswith(TABLE)}
    kept.setdefault(TABLE, np.zeros(0, np.int64))
    if store.imported:
        own = vars(_Seen.of(store))
        kept |= {f"{TABLE}/{store.identity[:16]}/{name}": table for name, table in own.items()}
    elif _has_files(store):
        kept[TABLE] = np.union1d(kept[TABLE], _sky_ids(store, "train", "val"))
    return kept


def require_unseen_test(store: Dataset, tables: Mapping[str, Array]) -> None:
    """Refuse a store with test skies that the model with these tables has learned from."""
    if not (TABLE in tables and _has_files(store)):
        return
    if store.imported:
        test = sketch_splits(store, "test")
        seen = np.isin(_fingerprints(test), tables[TABLE])
        for group in {name.rpartition("/")[0] for name in tables if name.startswith(f"{TABLE}/")}:
            kept = _Seen(*(tables[f"{group}/{field.name}"] for field in fields(_Seen)))
            seen |= kept.among(test, store)
    else:
        seen = np.isin(np.unique(_sky_ids(store, "test")), tables[TABLE])
    if seen.any():
        raise InputError(
            f"The model has learned from {seen.sum():,} of the test skies in {store.path}: use "
            "other simulations, or make the store with the table, seed and data sizes that it "
            "trained on."
        )


@dataclass(frozen=True)
class _Seen:
    """The skies of one imported store."""

    fingerprints: Array
    grid: Array
    centre: Array
    matrix: Array
    directions: Array
    """Of the first map of each sky at each value of the parameters, as int8 `(map, number)`."""
    parameters: Array

    @classmethod
    def of(cls, store: Dataset) -> Self:
        samples = sketch_splits(store, "train", "val")
        fingerprints, first = np.unique(_fingerprints(samples), return_index=True)
        whitening = SketchWhitening.fit(samples.maps)
        directions = whitening(samples.maps[first])
        directions *= 127 / np.abs(directions).max(axis=1, keepdims=True).clip(1e-9)
        return cls(
            fingerprints,
            _grid(store),
            whitening.centre,
            whitening.matrix,
            directions.round().astype(np.int8),
            samples.parameters[first],
        )

    def among(self, test: Samples, store: Dataset) -> Array:
        """Whether each of the sketched `test` maps shows one of these skies."""
        named: Array = np.isin(_fingerprints(test), self.fingerprints)
        twins, close = self._nearest(test.parameters[:, 0])
        if not np.array_equal(self.grid, _grid(store)):
            ids = self.fingerprints ^ _bits(self.parameters)
            rounded: Array = close & (ids[twins] == test.sky)  # by chance, a few of the known ids
            return named | rounded if 2 * rounded.sum() > np.isin(test.sky, ids).sum() else named
        classes = store.experiment.sky.traits.has_classes
        # The store's own mean holds any foreground or noise map that it alone has.
        own_mean = len(np.unique(test.sky)) >= ENOUGH_SKIES and not classes
        theirs = SketchWhitening(test.maps.mean(axis=0) if own_mean else self.centre, self.matrix)(
            test.maps
        )
        ours = unit_vectors(self.directions.astype(np.float32))
        values = np.concatenate([self.parameters[:, :1], test.parameters[:, :1]])
        groups = shared_skies.alike(np.concatenate([ours, theirs]), values, exactly=classes)
        seen = np.isin(groups[len(ours) :], groups[: len(ours)])
        products = np.einsum("ij,ij->i", ours[twins[close]], theirs[close])
        first = np.unique(test.sky[close], return_index=True)[1]
        if not classes and shared_skies.are_alike(products[first]):
            seen |= close
        # Separate sets on one grid of values share ids and parameters, and only their maps differ.
        found: Array = seen if len(np.unique(test.sky[named])) >= ENOUGH_SKIES else seen | named
        return found

    def _nearest(self, values: Array) -> tuple[Array, Array]:
        """The map whose first parameter is nearest to each of `values`, and whether it is close."""
        order = np.argsort(self.parameters[:, 0])
        own = self.parameters[order, 0]
        place = np.searchsorted((own[:-1] + own[1:]) / 2, values)
        return order[place], np.abs(own[place] - values) <= SAME_VALUE * np.ptp(own)


def _has_files(store: Dataset) -> bool:
    sky = store.experiment.sky
    return store.imported or sky.reuses_files


def _sky_ids(store: Dataset, *splits: Split) -> Array:
    return np.concatenate([store.split(name).skies() for name in splits])


def _fingerprints(samples: Samples) -> Array:
    """Separate sets of imported maps often share their ids, so the parameters count too."""
    fingerprints: Array = samples.sky ^ _bits(samples.parameters)
    return fingerprints


def _bits(parameters: Array) -> Array:
    folded: Array = np.bitwise_xor.reduce(np.ascontiguousarray(parameters).view(np.int64), 1)
    return folded


def _grid(store: Dataset) -> Array:
    """A hash of what decides where a sketch looks."""
    digest = hashlib.sha256(store.experiment.sky.fields.encode() + store.mask.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)
