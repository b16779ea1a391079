"""The sixteen rotations and reflections that carry the HEALPix grid onto itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.skies import SkyTraits
from cmbforge.simulations.sphere import lazy_healpy as hp
from cmbforge.simulations.sphere.masks import directions

TOLERANCE = 1e-6  # of a pattern's largest value


@dataclass(frozen=True)
class Symmetry:
    """One rotation or reflection of NESTED maps."""

    sources: Array
    """The cell from which each cell takes its value."""
    reflects: bool
    fields: Fields

    def __call__(self, maps: Array) -> Array:
        """On `(..., channel × field, cell)`.

        Meridians go to meridians, so Q is unchanged. A reflection turns the sign of U, and of B.
        """
        moved = maps.take(self.sources, axis=-1)
        if self.reflects and self.fields != "T":
            moved[..., len(self.fields) - 1 :: len(self.fields), :] *= -1
        return moved


def grid_symmetries(nside: int, fields: Fields) -> list[Symmetry]:
    """Quarter turns about the poles, with or without φ → −φ and θ → π − θ; the identity first."""
    x, y, z = directions(nside)
    symmetries = []
    for north, east, turns in product((1, -1), (1, -1), range(4)):
        turned = (x + 1j * east * y) * 1j**turns
        sources = hp.vec2pix(nside, turned.real, turned.imag, north * z, nest=True)
        symmetries.append(Symmetry(sources.astype(np.int32), north != east, fields))
    return symmetries


def shared_symmetries(instrument: Instrument, sky: object) -> list[Symmetry]:
    """Those that the sky model, the mask, the noise and the foregrounds all have, if any.

    A sky model has none unless it says so, in an attribute `invariance`. A reflection would
    change the sign of a channel's angle, so an instrument with one has none.
    """
    invariance, templates = SkyTraits.of(sky).invariance, instrument.templates
    noises = [noise.pattern for channel in instrument.channels for noise in channel.noise]
    patterns = [instrument.mask, *(pattern for pattern in noises if pattern is not None)]
    if invariance == "none" or len(patterns) <= len(noises):
        return []
    if len(templates) < len(instrument.foregrounds):
        return []
    has_angles = any("angle" in channel.nuisances for channel in instrument.channels)
    mirrors = invariance != "rotations" and not has_angles
    shared = [
        symmetry
        for symmetry in grid_symmetries(instrument.nside, instrument.fields)
        if (mirrors or not symmetry.reflects)
        and all(_same(pattern, pattern[..., symmetry.sources]) for pattern in patterns)
        and all(_same(template, symmetry(template)) for template in templates)
    ]
    return shared if len(shared) > 1 else []


def augment(maps: Array, symmetries: Sequence[Symmetry]) -> None:
    """Deal the symmetries out over shuffled maps, in place."""
    for start, symmetry in enumerate(symmetries[1:], 1):
        maps[start :: len(symmetries)] = symmetry(maps[start :: len(symmetries)])


def _same(one: Array, other: Array) -> bool:
    return np.allclose(one, other, rtol=0, atol=TOLERANCE * np.abs(one).max())
