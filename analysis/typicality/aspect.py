"""What an aspect of a map is, and the words that all of them use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Protocol, Self

import numpy as np

from cmbforge.analysis.typicality.envelopes import Envelope
from cmbforge.analysis.typicality.view import View
from cmbforge.simulations.conventions import Array

POWER_FLOOR = 1e-8  # of a map's strongest band, so that rounding is not compared


@dataclass(frozen=True)
class Examples:
    """Some training maps, to set an aspect up from."""

    view: View
    parameters: Array
    """Their true values, `(sample, parameter)`."""
    mask: Array
    look: Callable[[Array], View]
    """Gives the view of any other maps, `(sample, channel, field, cell)`."""


class Aspect(Protocol):
    """One way of looking at a map. It is a dataclass of arrays, which a model keeps."""

    envelope: ClassVar[type[Envelope]]
    """The shape of the region that its features usually lie in."""

    @classmethod
    def of(cls, examples: Examples) -> Self | None:
        """None if such maps do not have this aspect."""

    def measure(self, view: View) -> Array:
        """A few numbers for each map, `(sample, feature)`, each of them roughly Gaussian."""

    def describe(self, features: Array, usual: Envelope, view: View) -> str:
        """How the features of one map of the view differ from the usual ones, as a clause."""


def band_edges(lmax: int, count: int) -> Array:
    """The first multipole of each of up to `count` bands from ℓ = 2, and one past the last."""
    return np.unique(np.geomspace(2, max(lmax + 1, 3), count + 1).round().astype(int))


def band_names(edges: Array) -> list[str]:
    """The bands between `band_edges` in words, such as "ℓ = 2 to 4"."""
    spans = zip(edges[:-1].tolist(), (edges[1:] - 1).tolist(), strict=True)
    return [f"ℓ = {first}" + f" to {last}" * (last > first) for first, last in spans]


def in_channel(channel: int, view: View) -> str:
    """Nothing where there is only one channel, or for the number after the last: all of them."""
    return f" in channel {channel + 1}" if channel < view.channels > 1 else ""


def times(factor: float) -> str:
    """A factor to two digits, such as "1,200 times"."""
    return f"{float(f'{factor:.2g}'):,g} times"
