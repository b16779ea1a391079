"""Matched filters for the mistakes that people make most, which are faint in any one band."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from cmbforge.analysis.typicality.aspect import Examples, in_channel
from cmbforge.analysis.typicality.combinations import Combinations
from cmbforge.analysis.typicality.envelopes import Box, Ellipsoid, Envelope
from cmbforge.analysis.typicality.view import View
from cmbforge.simulations.conventions import Array, lmax_of, multipoles

SPOILED_MAPS = 128
EXTRA_NOISE = 0.1  # of a channel's own power

# What each makes of (Q, U).
MIX_UPS = {
    "U has the other sign{}, as in the IAU convention": [[1, 0], [0, -1]],
    "Q and U are swapped{}": [[0, 1], [1, 0]],
}
# The power of ℓ by which each changes a channel's own power.
TILTS = {"on large scales": -1, "on all scales": 0, "on small scales": 2}


@dataclass(frozen=True)
class Mistakes:
    """Each mistake is made on training maps, in each channel and in all. The way that it moves
    their `Combinations` gives Fisher's discriminant for it, which the parameters hardly move."""

    envelope: ClassVar[type[Envelope]] = Box

    weights: Array
    """Of the `Combinations`."""
    filters: Array
    """`(feature, mistake × channels that it is made in)`."""

    @classmethod
    def of(cls, examples: Examples) -> Self:
        """The filters, from the first `SPOILED_MAPS` examples."""
        combinations, view = Combinations.of(examples), examples.view
        features = combinations.measure(view)
        whitening = Ellipsoid.whiten(features - features.mean(axis=0))
        few = examples.look(view.maps[:SPOILED_MAPS])
        shifts = []
        for spoiled in _spoiled(few, examples, combinations.weights):
            for channels in _choices(view):
                views = [replace(few, coefficients=np.where(channels, own, few.coefficients))
                         for own in spoiled]  # fmt: skip
                moved = np.concatenate([combinations.measure(own) for own in views])
                shifts.append(moved.mean(axis=0) - features[:SPOILED_MAPS].mean(axis=0))
        directions = np.array(shifts) @ whitening
        directions /= np.linalg.norm(directions, axis=1, keepdims=True).clip(1e-30)
        return cls(combinations.weights, whitening @ directions.T)

    def measure(self, view: View) -> Array:
        """Each filter's score, at unit variance among the training maps."""
        scores: Array = Combinations(self.weights).measure(view) @ self.filters
        return scores

    def describe(self, features: Array, usual: Envelope, view: View) -> str:
        """Names the mistake that scores highest, and its channel."""
        worst = usual.strangest(features)
        mistake, channel = divmod(worst, len(_choices(view)))
        where, more = in_channel(channel, view), features[worst] > usual.centre[worst]
        if mistake < len(TILTS):
            return (
                f"it has {'more' if more else 'less'} power {list(TILTS)[mistake]}{where} than "
                "they have (another noise level, knee or beam, or a taper?)"
            )
        if not more:
            return "its power is shared between E and B as no training map's is"
        mix_up = list(MIX_UPS)[mistake - len(TILTS)].format(where)
        return f"it has too much B for its E (foregrounds, or could it be that {mix_up}?)"


def _choices(view: View) -> Array:
    """Each channel alone and then all, as masks that broadcast over the coefficients."""
    each = np.eye(view.channels, dtype=bool)
    return (np.vstack([each, each.any(axis=0)]) if view.channels > 1 else each)[..., None, None]


def _spoiled(view: View, examples: Examples, weights: Array) -> Iterator[list[Array]]:
    """The coefficients after each mistake: first the tilts, then the mix-ups."""
    ell = multipoles(lmax_of(view.coefficients))
    own = np.einsum("lfcc->cfl", weights[..., -view.channels :])[..., ell]
    noise = np.random.default_rng(0).standard_normal(view.coefficients.shape, np.float32)
    noise *= np.divide(EXTRA_NOISE**0.5, own, out=np.zeros_like(own), where=own != 0)
    for tilt in TILTS.values():
        shape = ell.clip(2) ** (tilt / 2)
        extra = noise * (shape / shape.mean()).astype(np.float32)
        yield [view.coefficients + extra, view.coefficients - extra]  # their chance terms cancel
    for matrix in MIX_UPS.values() if "QU" in view.fields else ():
        maps = view.maps.copy()
        maps[:, :, -2:] = np.array(matrix, np.float32) @ maps[:, :, -2:]
        yield [examples.look(maps).coefficients]
