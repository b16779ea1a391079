"""How a map's power is shared between Q and U."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from cmbforge.analysis.typicality.aspect import Examples, in_channel, times
from cmbforge.analysis.typicality.envelopes import Box, Envelope
from cmbforge.analysis.typicality.view import View
from cmbforge.simulations.conventions import Array


@dataclass(frozen=True)
class Balance:
    """For each channel's flattened map: ln(⟨Q²⟩ / ⟨U²⟩), and the correlation of Q with U."""

    envelope: ClassVar[type[Envelope]] = Box

    @classmethod
    def of(cls, examples: Examples) -> Self | None:
        """None for temperature alone."""
        return cls() if "QU" in examples.view.fields else None

    def measure(self, view: View) -> Array:
        """The ratios of all channels and then their correlations, `(sample, 2 × channel)`."""
        q, u = np.moveaxis(view.flattened[:, -1, :, -2:], 2, 0)
        qq, uu, qu = np.vecdot(q, q), np.vecdot(u, u), np.vecdot(q, u)
        return np.hstack([np.log(qq / uu), qu / np.sqrt(qq * uu)])

    def describe(self, features: Array, usual: Envelope, view: View) -> str:
        """Names the channel whose Q and U are strangest."""
        worst = usual.strangest(features)
        where = in_channel(worst % view.channels, view)
        if worst >= view.channels:
            return f"its Q and U{where} are correlated as no training map's are"
        factor = np.exp(features[worst] - usual.centre[worst])
        return (
            f"its power in Q{where}, against that in U, is {times(factor)} the training maps' "
            "(are they the right columns, in one unit?)"
        )
