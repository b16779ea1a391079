"""Labelled images at random places on the sphere (Krachmalnicoff & Tomasi 2019, section 5)."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.sphere.projection import Position, draw_rotations, project


@dataclass(frozen=True)
class ImageSky:
    """Each split goes round its own images, and each map has a new rotation and size.

    It is made in pixels, so unlike other skies it has no coefficients and takes no beam.
    """

    invariance: ClassVar = "rotations"  # a mirrored 2 is no 2
    has_classes: ClassVar = True

    nside: int
    images: Array
    """`(image, row, column)`. Bytes are scaled to [0, 1]."""
    labels: Array
    splits: Array
    """The number in `SPLITS` of each image's split."""
    height_deg: tuple[float, float] = (120, 180)
    width_deg: tuple[float, float] = (120, 360)
    position: Position = "random"

    def placed(self, position: Position) -> Self:
        """The same images, all at that place."""
        return replace(self, position=position)

    def draw_labelled(
        self, split: Split, samples: Array, *, rng: np.random.Generator
    ) -> tuple[Array, Array, Array]:
        """The maps of these sample numbers, `(sample, 1, cell)`, and each image's label and id."""
        own = np.flatnonzero(self.splits == SPLITS.index(split))
        # The same order under any seed, since a file may be sorted by label.
        ids = np.random.default_rng(0).permutation(own)[samples % len(own)]
        low, high = np.radians([self.height_deg, self.width_deg]).T
        extents = rng.uniform(low, high, (len(ids), 2))
        rotations = draw_rotations(len(ids), self.position, rng=rng)
        images = self.images[ids] / np.float32(255 if self.images.dtype == np.uint8 else 1)
        return project(images, rotations, extents, self.nside)[:, None], self.labels[ids], ids


PART = ImageSky
