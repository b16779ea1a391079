"""Which maps hold the same realisation of the sky, in time that grows as their number does.

The arguments named `directions` are unit vectors `(map, number)`, from a `SketchWhitening`.
A grouping is a whole number for each map, equal for the maps of one group.
"""

from collections.abc import Iterable

import numpy as np

from cmbforge.analysis.provenance.sketches import unit_vectors
from cmbforge.simulations.conventions import Array

_ALL_PAIRS_UP_TO = 1024
_BLOCK = 128
_IDLE_ROUNDS, _MOST_ROUNDS = 8, 100
_PATIENCE = 24  # idle rounds, once some maps have been found alike
_LEAST_CORRELATION, _DUPLICATE = 0.5, 0.999
_LINK_SIGMAS = 8.0  # seven would do for 10⁷ pairs of normal scatter, but the tails are longer
_BEYOND_EXTREMES = 1.6
_PLAINLY_RELATED, _NEGLIGIBLE = 0.2, 0.01  # correlations
_FEWEST_SEEDS = 10
_PAIRED_SIGMAS = 5.0
_TREND_SIGMAS = 6.0


def find_skies(
    directions: Array, values: Array, stated: Array, columns: Iterable[Array] = ()
) -> Array:
    """The grouping `stated`, with groups joined where their maps show one sky.

    Maps that are plainly alike are joined. So are those with the same parameter `values`,
    `(map, parameter)`, or the same entry in one of a table's other `columns`, if taken together
    they are alike: that finds skies under heavy noise, and leaves the points of a grid apart.
    """
    start = np.arange(len(values))
    repeats = grouping(values)
    for labels in (stated, repeats):  # a head start, which spares the search for what is known
        products = _products_within(directions, labels, start)
        if products.size and np.quantile(products, 0.05) > _PLAINLY_RELATED:
            start = joined(start, labels)
    skies = joined(alike(directions, values, start), stated)
    if are_alike(_products_within(directions, repeats, skies)):
        skies = joined(skies, repeats)
    for labels in map(grouping, columns):
        # Noise maps that go round all the skies, or a few Galactic models, would join them all.
        if are_alike(_products_within(directions, labels, skies)):
            merged = joined(skies, labels)
            skies = merged if merged.max() >= _FEWEST_SEEDS and not is_mostly_one(merged) else skies
    return skies


def alike(
    directions: Array, values: Array, start: Array | None = None, *, exactly: bool = False
) -> Array:
    """A grouping of the maps that correlate far beyond chance, or `exactly`, as duplicates do.

    Maps are compared within short runs: as they come, by their parameter `values`, and then in
    random sortings in which like maps tend to be neighbours (Charikar 2002). A group, such as
    those of `start`, goes on as the mean of its maps.
    """
    rng = np.random.default_rng(0)
    as_listed, by_value = np.arange(len(values)), np.lexsort(values.T)
    threshold = _DUPLICATE if exactly else _threshold(directions, by_value, rng)
    groups = start = as_listed if start is None else start
    for order in (as_listed, by_value):
        groups = _linked(groups, *_links(directions, order, _BLOCK, threshold))
    means, idle = _means(directions, groups), 0
    for _ in range(_MOST_ROUNDS):
        if len(means) <= _ALL_PAIRS_UP_TO:
            order, block, patience = np.arange(len(means)), len(means), 1
        else:
            sides = means @ rng.standard_normal((means.shape[1], 24), np.float32) > 0
            order, block = np.argsort(sides @ 2 ** np.arange(24)), _BLOCK
            patience = _IDLE_ROUNDS if groups is start else _PATIENCE
        first, second = _links(means, order, block, threshold)
        if first.size:
            groups = _linked(np.arange(len(means)), first, second)[groups]
            means, idle = _means(directions, groups), 0
        elif (idle := idle + 1) >= patience:
            break
    return groups


def are_alike(products: Array) -> bool:
    """Whether pairs of maps correlate, taken together. By chance that is rarer than 4 in 10⁶.

    Unrelated skies are as likely to correlate as to anticorrelate, so Hoeffding's bound applies.
    """
    by_chance = _PAIRED_SIGMAS * float(np.linalg.norm(products))
    return bool(products.sum() > max(by_chance, _NEGLIGIBLE * len(products)))


def follows(sketches: Array, values: Array, skies: Array) -> bool:
    """Whether the maps' pattern changes steadily with a parameter's `values`, `(map,)`.

    Only the spread of distinct skies depends on a parameter, so this is a sign of one realisation
    at many values. The pattern is found in half of the maps, and tried on the others.
    """
    rng = np.random.default_rng(0)
    # Every map of a few skies follows the parameter a little, and so there it must do so closely.
    for labels, least in [(skies, 0.0), (np.c_[skies, values], 0.9)]:
        rows = np.unique(grouping(labels), return_index=True)[1]
        found, tried = np.array_split(rng.permutation(rows)[: 4 * _ALL_PAIRS_UP_TO], 2)
        if len(tried) < 5 or np.ptp(values[found]) == 0:
            continue
        spread = sketches[found].std(axis=0, dtype=float)
        slope = (values[found] - values[found].mean()) @ sketches[found]
        pattern = np.divide(slope, spread**2, out=np.zeros_like(spread), where=spread > 0)
        pair = np.stack([sketches[tried] @ pattern, values[tried]])
        correlation = np.prod(unit_vectors(pair - pair.mean(axis=1, keepdims=True)), 0).sum()
        if correlation > max(least, np.tanh(_TREND_SIGMAS / np.sqrt(len(tried) - 3))):
            return True
    return False


def grouping(entries: Array) -> Array:
    """Numbers from 0, the same for equal entries or rows."""
    return np.unique(entries, axis=0, return_inverse=True)[1].ravel()


def joined(first: Array, second: Array) -> Array:
    """The grouping in which maps are together if they are so in either of these."""
    _, leaders, own = np.unique(second, return_index=True, return_inverse=True)
    return _linked(grouping(first), np.arange(len(first)), leaders[own])


def is_mostly_one(groups: Array) -> bool:
    """Whether over half of the maps are in one group."""
    return bool(2 * np.bincount(groups).max() > len(groups))


def _threshold(directions: Array, by_value: Array, rng: np.random.Generator) -> float:
    """From the scatter σ of unrelated maps, which is that of 1 / σ² independent numbers.

    Maps with like parameters may have fewer modes than the set has, and so scatter more. Their
    anticorrelations show that, as those can only be chance.
    """
    sample = directions[rng.permutation(len(directions))[:256]]
    products = (sample @ sample.T)[np.triu_indices(len(sample), 1)]
    sigma = 1.4826 * np.median(np.abs(products - np.median(products)))
    sigma = np.maximum(sigma, 1 / np.sqrt(sample.any(axis=0).sum().clip(1)))
    by_scatter = np.sqrt(-np.expm1(-((_LINK_SIGMAS * sigma) ** 2)))
    starts = np.unique(np.linspace(0, max(0, len(by_value) - _BLOCK), 16).astype(int))
    runs = (directions[by_value[start : start + _BLOCK]] for start in starts)
    opposite = np.clip(-np.min([(run @ run.T).min() for run in runs]), 0, _DUPLICATE)
    by_extremes = np.tanh(_BEYOND_EXTREMES * np.arctanh(opposite))
    return float(np.clip(np.maximum(by_scatter, by_extremes), _LEAST_CORRELATION, _DUPLICATE))


def _links(directions: Array, order: Array, block: int, threshold: float) -> tuple[Array, Array]:
    """The pairs that correlate above `threshold`, within overlapping runs of `order`."""
    links = [np.zeros((2, 0), int)]
    for start in range(0, len(order), block):
        rows = order[start : start + block + 1]
        run = directions[rows]
        products = run @ run.T
        np.fill_diagonal(products, 0)
        if products.max() > threshold:
            links.append(rows[np.array(np.nonzero(products > threshold))])
    first, second = np.concatenate(links, axis=1)
    return first, second


def _linked(groups: Array, first: Array, second: Array) -> Array:
    """`groups`, numbered from 0, with those of each pair of maps made one."""
    if np.array_equal(groups[first], groups[second]):
        return groups
    from scipy.sparse import coo_array, csgraph  # slow to import, and seldom needed

    count = groups.max() + 1
    graph = coo_array((np.ones(len(first), bool), (groups[first], groups[second])), (count, count))
    merged: Array = csgraph.connected_components(graph, directed=False)[1][groups]
    return merged


def _means(directions: Array, groups: Array) -> Array:
    """The direction of the sum of each group's maps."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-1))
    if len(starts) == len(groups):
        return directions[order]
    from scipy.sparse import csr_array

    members = csr_array((np.ones(len(order), np.float32), order, np.append(starts, len(order))))
    return unit_vectors(members @ directions)


def _products_within(directions: Array, labels: Array, groups: Array) -> Array:
    """The correlations of some pairs of maps with one label, each from another two `groups`."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    pairs = np.stack([order[:-1], order[1:]])
    pairs = pairs[:, (np.diff(labels[order]) == 0) & (np.diff(groups[order]) != 0)]
    low, high = np.sort(groups[pairs], axis=0)
    first, second = pairs[:, np.unique(low * len(labels) + high, return_index=True)[1]]
    products: Array = np.einsum("ij,ij->i", directions[first], directions[second])
    return products
