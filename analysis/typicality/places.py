"""How a map's power is spread over the sky: inside each of many windows, against outside it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cmbforge.analysis.typicality.aspect import Examples, in_channel, times
from cmbforge.analysis.typicality.envelopes import Box, Envelope
from cmbforge.analysis.typicality.view import View
from cmbforge.simulations.conventions import Array, nside_of
from cmbforge.simulations.sphere import lazy_healpy as hp
from cmbforge.simulations.sphere.hierarchy import children
from cmbforge.simulations.sphere.masks import directions

FEWEST_CELLS = 8  # inside a window, and outside it

DEPTHS = (1, 2, 3, 4, 6, 8, 12, 16)  # in cells from the cut
LATITUDES_DEG = (5, 10, 15, 20, 25, 30, 35, 40, 50, 60, 70)
PATCH_NSIDE = 4
DISCS = ((4, 8), (4, 22), (2, 36), (2, 60), (2, 90))  # the nside of the centres; the radius, °


@dataclass(frozen=True)
class _Places(ABC):
    """The kept cells are sorted into zones, and each window is a set of zones."""

    envelope: ClassVar[type[Envelope]] = Box

    cells: Array
    """The kept cells, zone after zone."""
    starts: Array
    """Where each zone begins among them."""
    weights: Array
    """They take each zone's power to its cell count on average: `(filter, channel, part, zone)`."""
    windows: Array
    """How much each window holds of each zone, from 0 to 1: `(zone, window)`."""
    places: Array
    """What `name` needs to know of each window, `(window, ...)`."""

    @staticmethod
    @abstractmethod
    def divide(mask: Array) -> tuple[Array, Array, Array]:
        """The zone of each cell, `windows` and `places`."""

    @abstractmethod
    def name(self, place: Array) -> str:
        """Where a window is, in words, from its row of `places`."""

    @classmethod
    def of(cls, examples: Examples) -> Self | None:
        zone, windows, places = cls.divide(examples.mask)
        kept = np.flatnonzero(examples.mask).astype(np.int32)
        cells = kept[np.argsort(zone[kept], kind="stable")]
        zones, starts, sizes = np.unique(zone[cells], return_index=True, return_counts=True)
        windows, first = np.unique(windows[zones], axis=1, return_index=True)
        inside = sizes @ windows
        fair = np.minimum(inside, len(cells) - inside) >= FEWEST_CELLS
        unweighted = cls(cells, starts, np.ones(()), windows[:, fair], places[first][fair])
        power = unweighted._zones(examples.view).mean(axis=0)
        return replace(unweighted, weights=sizes / power) if fair.any() and power.all() else None

    def measure(self, view: View) -> Array:
        zones = self._zones(view)
        for axis in (2, 3):  # all channels together, and both parts
            if zones.shape[axis] > 1:
                zones = np.concatenate([zones, zones.mean(axis, keepdims=True)], axis)
        zones, sizes = zones.reshape(-1, len(self.starts)), np.diff([*self.starts, len(self.cells)])
        inside, area = zones @ self.windows.astype(np.float32), sizes @ self.windows
        outside = zones.sum(axis=1, keepdims=True) - inside
        ratios: Array = inside / outside * (sizes.sum() / area - 1).astype(np.float32)
        return np.sqrt(np.sqrt(ratios)).reshape(len(view.maps), -1)  # which is nearly Gaussian

    def describe(self, features: Array, usual: Envelope, view: View) -> str:
        worst = usual.strangest(features)
        row, window = divmod(worst, len(self.places))
        parts = ["T power", "polarised power", "power"] if view.fields == "TQU" else ["power"]
        row, part = divmod(row, len(parts))
        factor = (features[worst] / usual.centre[worst]) ** 4
        return (
            f"its {parts[part]} {self.name(self.places[window])}"
            f"{in_channel(row % (view.channels + 1), view)}, against that elsewhere, is "
            f"{times(factor)} the training maps' (was it tapered, weighted or masked, or has it "
            "foregrounds or another pattern of noise?)"
        )

    def _zones(self, view: View) -> Array:
        sums = np.add.reduceat(view.power.take(self.cells, axis=-1), self.starts, axis=-1)
        weighted: Array = sums * self.weights.astype(np.float32)
        return weighted


class Rim(_Places):
    """The cells next to the cut, which an apodised mask dims."""

    @staticmethod
    def divide(mask: Array) -> tuple[Array, Array, Array]:
        """Zones by the number of cells to the cut."""
        depth = np.where(mask, DEPTHS[-1] + 1, 0)
        for step in range(1, DEPTHS[-1] + 1):
            reached = hp.get_all_neighbours(
                nside_of(mask), np.flatnonzero(depth == step - 1), nest=True
            )
            reached = reached[reached >= 0]
            depth[reached] = np.minimum(depth[reached], step)
        return depth, *_steps_and_ramps(np.arange(DEPTHS[-1] + 2) - 0.5, DEPTHS)

    def name(self, place: Array) -> str:
        """A window in words, from its depth in cells."""
        return "next to the mask" if place == 1 else f"within {place} cells of the mask"


class Latitudes(_Places):
    """Bands about the Galactic plane, where cuts are made and foregrounds are left."""

    @staticmethod
    def divide(mask: Array) -> tuple[Array, Array, Array]:
        """Zones by the distance from the plane, north and south together."""
        latitude = np.degrees(np.arcsin(np.abs(directions(nside_of(mask))[2])))
        edges = np.array([0, *LATITUDES_DEG, 90])
        middles = (edges[:-1] + edges[1:]) / 2
        return np.digitize(latitude, LATITUDES_DEG), *_steps_and_ramps(middles, LATITUDES_DEG)

    def name(self, place: Array) -> str:
        """A window in words, from its latitude in degrees."""
        return f"within {place}° of the Galactic plane"


class Discs(_Places):
    """Discs of several sizes, all over the sky."""

    @staticmethod
    def divide(mask: Array) -> tuple[Array, Array, Array]:
        """The zones are coarse cells, and a disc holds those whose centres it covers."""
        patch_nside = min(PATCH_NSIDE, nside_of(mask))
        patches = children(mask, patch_nside)
        centres = np.hstack([directions(nside) for nside, _ in DISCS])
        radii = np.concatenate([np.full(12 * nside**2, radius) for nside, radius in DISCS])
        windows = directions(patch_nside).T @ centres > np.cos(np.radians(radii))
        places = np.column_stack([radii, *hp.vec2ang(centres.T, lonlat=True)])
        return np.arange(len(patches)).repeat(patches.shape[1]), windows, places

    def name(self, place: Array) -> str:
        """A window in words, from its radius, longitude and latitude in degrees."""
        return "within {:.0f}° of (l, b) = ({:.0f}°, {:.0f}°)".format(*place)


def _steps_and_ramps(distances: Array, reaches: tuple[int, ...]) -> tuple[Array, Array]:
    """`windows` and `places` for zones at these distances: sharp cuts, and gradual tapers."""
    ramps = np.clip(1 - distances[:, None] / reaches, 0, 1)
    return np.hstack([ramps > 0, ramps**2]), np.tile(reaches, 2)
