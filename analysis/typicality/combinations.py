"""The sky that all channels share, and what is left of each without it."""

from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar, Self

import numpy as np

from cmbforge.analysis.typicality.aspect import (
    POWER_FLOOR,
    Examples,
    band_edges,
    band_names,
    times,
)
from cmbforge.analysis.typicality.envelopes import Ellipsoid, Envelope
from cmbforge.analysis.typicality.view import FAINTEST, View
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array

BANDS = 8
ROUNDING = 1e-5  # of a channel's power: single precision cannot cancel it more closely


@dataclass(frozen=True)
class Combinations:
    """In bands of ℓ: ln of the power of each combination, then the shared fields' correlations.

    Each channel of a sky whose Galaxy is a little unlike the model's looks typical by itself, as
    the misfit is lost in the sky's own variance. It stands out once the other channels have been
    used to take that sky away.
    """

    envelope: ClassVar[type[Envelope]] = Ellipsoid

    weights: Array
    """`(ℓ, field, channel, combination)`, at unit variance. The shared sky comes first, and with
    several channels each one less its best prediction from the others."""

    @classmethod
    def of(cls, examples: Examples) -> Self:
        """The weights, from the examples' mean covariance between channels at each ℓ."""
        covariance = np.einsum("lafbf->lfab", examples.view.mean_spectra)
        power = covariance.diagonal(0, -2, -1)[..., None]
        heard = power > FAINTEST * power.max()
        scale = heard / np.sqrt(np.where(heard, power, 1))
        correlation = scale * covariance * scale.mT + ROUNDING * np.eye(examples.view.channels)

        strengths, axes = np.linalg.eigh(correlation)
        shared = axes[..., -1:] / np.sqrt(strengths[..., None, -1:])
        weights = shared * np.where(shared.sum(axis=-2, keepdims=True) < 0, -1, 1)
        if examples.view.channels > 1:
            precision = np.linalg.inv(correlation)
            own = precision / np.sqrt(precision.diagonal(0, -2, -1))[..., None, :]
            weights = np.concatenate([weights, own], axis=-1)
        return cls(weights * scale)

    def measure(self, view: View) -> Array:
        """`(sample, combination × field × band + pair of fields × band)`."""
        edges, count = self._edges, len(view.maps)

        def in_bands(first: int, second: int, kept: slice) -> Array:
            """The cross-power of two fields in some combinations, `(sample, combination, band)`."""
            left, right = (
                self.weights[:, first, :, None, kept],
                self.weights[:, second, None, :, kept],
            )
            products = view.products[:, :, :, first, :, second].reshape(count, len(left), -1)
            pairs = left * right * (1 + ROUNDING * np.eye(view.channels))[..., None]
            sums = products.swapaxes(0, 1) @ pairs.reshape(len(left), -1, pairs.shape[-1])
            means: Array = np.add.reduceat(sums, edges[:-1]).transpose(1, 2, 0) / np.diff(edges**2)
            return means

        fields = range(len(view.fields))
        power = np.stack([in_bands(f, f, slice(None)) for f in fields], axis=2) + POWER_FLOOR
        features = [np.log(power).reshape(count, -1)]
        for a, b in combinations(fields, 2):
            cross = in_bands(a, b, slice(1))[:, 0]
            features.append(cross / np.sqrt(power[:, 0, a] * power[:, 0, b]))
        return np.hstack(features)

    def describe(self, features: Array, usual: Envelope, view: View) -> str:
        """Names the strangest band, and the combination or the two fields that show it."""
        fields, bands = HARMONIC_FIELDS[view.fields], band_names(self._edges)
        worst = usual.strangest(features)
        row, band = divmod(worst, len(bands))
        combination, field = divmod(row, len(fields))
        if combination >= self.weights.shape[-1]:
            first, second = list(combinations(fields, 2))[
                row - self.weights.shape[-1] * len(fields)
            ]
            return (
                f"its {first} and {second} are correlated at {bands[band]} as no training map's "
                "are (are the signs and the angle of Q and U right?)"
            )
        subject, causes = "it", "foregrounds, a taper, or another noise level or beam"
        if combination:
            subject = f"channel {combination}, less what the other channels show,"
            causes = "foregrounds unlike the model's, or another gain, beam, noise level or order"
        elif view.channels > 1:
            subject = "the sky that its channels share"
        factor = np.exp(features[worst] - usual.centre[worst])
        return (
            f"{subject} has {times(factor)} the training maps' {fields[field]} power at "
            f"{bands[band]} ({causes}?)"
        )

    @property
    def _edges(self) -> Array:
        return band_edges(len(self.weights) - 1, BANDS)
