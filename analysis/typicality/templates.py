"""How bright each foreground template is in each channel."""

from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from cmbforge.analysis.typicality.aspect import Examples, in_channel
from cmbforge.analysis.typicality.envelopes import SPREAD_FLOOR, Ellipsoid, Envelope
from cmbforge.analysis.typicality.view import View
from cmbforge.simulations.conventions import Array

LEAST_SPREAD = 1e-5  # of a channel's amplitudes: a Galaxy may be that much brighter than the noise


@dataclass(frozen=True)
class Templates:
    """A model of rigid templates has met one emission law, and reads any other as CMB."""

    envelope: ClassVar[type[Envelope]] = Ellipsoid

    units: Array
    """Of the amplitudes, `(channel, template)`: those that give the envelope `LEAST_SPREAD`."""

    @classmethod
    def of(cls, examples: Examples) -> Self | None:
        """None for a model with no templates."""
        amplitudes = examples.view.amplitudes
        if not amplitudes.size:
            return None
        size = np.sqrt(np.mean(amplitudes**2, axis=(0, 2)))[:, None]
        size[size == 0] = 1  # as for a template with no polarisation
        return cls(np.broadcast_to(LEAST_SPREAD * size / SPREAD_FLOOR, amplitudes.shape[1:]))

    def measure(self, view: View) -> Array:
        """The fitted amplitudes in `units`, `(sample, channel × template)`."""
        amplitudes: Array = view.amplitudes / self.units
        return amplitudes.reshape(len(amplitudes), -1)

    def describe(self, features: Array, usual: Envelope, view: View) -> str:
        """Names the foreground, and the channel in which it is too bright or too faint."""
        worst = usual.strangest(features)
        channel, template = divmod(worst, self.units.shape[1])
        brighter = usual.pulls(features)[worst] > 0
        return (
            f"foreground {template + 1} is {'brighter' if brighter else 'fainter'}"
            f"{in_channel(channel, view)} than the model allows (another spectral index, gain or "
            "amplitude?)"
        )
