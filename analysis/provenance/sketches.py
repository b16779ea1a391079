"""A few hundred numbers for each map, by which maps of one sky can be told from the others."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array, Fields

LENGTH = 256
_LARGE_SCALES = 192  # of a sketch's numbers: there a sky stands highest above its noise
_DIFFERENCES = np.array([[1, 1, -1, -1], [1, -1, 1, -1], [1, -1, -1, 1]], np.float32).T

_MOST_TEMPLATES = 3
_FEWEST_FOR_TEMPLATES = 32
_FITTED_ON = 2048  # sketches


@dataclass(frozen=True)
class Sketcher:
    """Differences among the four quarters of HEALPix cells: Haar wavelets, mostly coarse ones.

    It looks at the sum of the channels, and at T alone where there is T.
    """

    fields: Fields
    quads: dict[int, Array]
    """The groups of four cells to look at, by the number of cells in their grid, finest first."""

    @classmethod
    def of(cls, fields: Fields, mask: Array) -> Self:
        """With its groups of cells spread over what `mask`, `(cell,)`, keeps."""
        per_quad = 6 if fields == "QU" else 3
        usable = {}
        for level in range(1, (mask.size // 3).bit_length() // 2 + 1):
            kept = mask.reshape(3 * 4 ** (level - 1), 4, -1).mean(axis=-1)
            usable[3 * 4**level] = np.flatnonzero(kept.min(axis=1) >= 0.25)
        quads, used = {}, 0
        for coarser, (cells, found) in enumerate(usable.items()):
            share = (LENGTH // per_quad - used) // (len(usable) - coarser)
            count = min(len(found), max(share, _LARGE_SCALES // per_quad - used))
            if count:
                quads[cells] = found[np.arange(count) * len(found) // count]
            used += count
        return cls(fields, dict(reversed(quads.items())))

    def __call__(self, maps: Array) -> Array:
        """`(sample, channel × field, cell)` as float32 `(sample, LENGTH)`, padded with zeros."""
        maps = maps.reshape(len(maps), -1, len(self.fields), maps.shape[-1])
        maps = maps[:, :, : 2 if self.fields == "QU" else 1]
        parts = [np.zeros((len(maps), 0), np.float32)]
        for cells, chosen in self.quads.items():
            if 16 * len(chosen) > cells:  # so much of the sky that the coarser grids may share it
                maps = maps.reshape(*maps.shape[:3], cells, -1)
                maps = maps @ np.ones(maps.shape[-1], np.float32)
            quarters = maps.reshape(*maps.shape[:3], cells // 4, 4, -1)[:, :, :, chosen]
            parts.append((quarters.sum(axis=(1, -1)) @ _DIFFERENCES).reshape(len(maps), -1))
        sketches = np.concatenate(parts, axis=1)
        return np.pad(sketches, ((0, 0), (0, LENGTH - sketches.shape[1])))


@dataclass(frozen=True)
class SketchWhitening:
    """Takes out what a set of maps has in common: a foreground of any strength, or a noise map."""

    centre: Array
    matrix: Array

    @classmethod
    def fit(cls, sketches: Array) -> Self:
        """To the sketches `(sample, LENGTH)` of a set of maps."""
        sample = sketches[:: -(-len(sketches) // _FITTED_ON)].astype(float)
        centre = sample.mean(axis=0)
        sample -= centre
        matrix = np.diag(_inverse_spread(sample))
        templates = _templates(sample @ matrix)
        matrix -= matrix @ templates @ templates.T
        matrix *= _inverse_spread(sample @ matrix)
        return cls(centre.astype(np.float32), matrix.astype(np.float32))

    def __call__(self, sketches: Array) -> Array:
        """Unit vectors `(sample, LENGTH)`, whose products are the correlations of the maps."""
        return unit_vectors((sketches - self.centre) @ self.matrix)


def unit_vectors(vectors: Array) -> Array:
    """Each row over its length. A row of zeros stays so."""
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    scaled: Array = vectors / np.where(lengths > 0, lengths, 1)[:, None]
    return scaled


def _inverse_spread(centred: Array) -> Array:
    spread = np.sqrt(np.mean(centred**2, axis=0))
    inverse: Array = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)
    return inverse


def _templates(sample: Array) -> Array:
    """The few patterns `(LENGTH, template)` that stand out from all others, and are in most maps.

    Shared skies are patterns too, but there are many of like strength, or each is in few maps.
    """
    powers, patterns = np.linalg.eigh(sample.T @ sample)
    powers, patterns = powers[::-1][: _MOST_TEMPLATES + 1], patterns[:, ::-1]
    steps = np.flatnonzero(powers[:-1] > 2 * powers[1:])
    count = steps[-1] + 1 if steps.size and len(sample) >= _FEWEST_FOR_TEMPLATES else 0
    amounts = sample @ patterns[:, :count]
    typical = np.median(np.abs(amounts - np.median(amounts, axis=0)), axis=0)
    found: Array = patterns[:, :count][:, typical > 0.3 * amounts.std(axis=0)]
    return found
