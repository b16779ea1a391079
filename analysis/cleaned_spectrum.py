"""The CMB's band powers, from what the other combinations leave in the cleaned one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.simulations.channel_spectra import ChannelFactors
from cmbforge.simulations.conventions import Array

GAIN_SPREAD = 0.15  # about 1, which holds where the training skies' spectra hardly differ
ROUNDS = 3


@dataclass(frozen=True)
class CleanedSpectrum:
    """A linear fit to the training skies: cleaned power = gain × C_ℓ + a floor.

    The floor is the noise, the leak from other fields and what the Galaxy leaves. It is the
    nominal noise in the sky's own cleaned map, times a linear function of the Galaxy's power.
    """

    coefficients: Array
    """The gain, then those of the floor, `(field, band, term)`."""
    scatter: Array
    """The error of a band's cleaned power, as a fraction, `(field, band)`."""

    @classmethod
    def fit(cls, skies: ChannelFactors, spectra: Array) -> Self:
        """`spectra` are those skies' true C_ℓ in µK², `(sample, field, ℓ)`."""
        truth = band_means(spectra, skies.edges)[..., None]
        terms = np.concatenate([truth, _floors(skies)], axis=-1).transpose(1, 2, 0, 3)
        measured = np.moveaxis(skies.cleaned, 0, -1)[..., None]
        least = np.moveaxis(skies.noise, 0, -1)[..., None] / 2
        expected = terms[..., :1] + 2 * least
        prior = np.eye(terms.shape[-1])[:1]
        coefficients = np.broadcast_to(prior.T, (*terms.shape[:2], *prior.T.shape))
        for _ in range(ROUNDS):
            scatter = (measured / expected - 1).std(axis=2, keepdims=True).clip(1e-6)
            errors = expected * scatter
            rows = np.concatenate([terms / errors, 0 * terms[:, :, :1] + prior / GAIN_SPREAD], 2)
            wanted = np.concatenate([measured / errors, 0 * scatter + 1 / GAIN_SPREAD], 2)
            coefficients = np.linalg.pinv(rows) @ wanted
            expected = np.maximum(terms @ coefficients, least)
        return cls(coefficients[..., 0], (measured / expected - 1).std(axis=(2, 3)))

    def __call__(self, skies: ChannelFactors, spectra: Array) -> tuple[Array, Array]:
        """Band means of C_ℓ in µK², and their errors if the truth is `spectra`, `(field, ℓ)`.

        Both are `(sample, field, band)`.
        """
        gain, floor = (
            self.coefficients[..., 0],
            np.vecdot(_floors(skies), self.coefficients[..., 1:]),
        )
        expected = np.maximum(gain * band_means(spectra, skies.edges) + floor, skies.noise / 2)
        return (skies.cleaned - floor) / gain, np.abs(self.scatter * expected / gain)


def band_means(spectra: Array, edges: Array) -> Array:
    """From `(..., ℓ)`, which is zero beyond its end, to the mean over each band's modes."""
    spectra = np.pad(spectra, [(0, 0)] * (spectra.ndim - 1) + [(0, edges[-1])])[..., : edges[-1]]
    sums = np.add.reduceat(spectra * (2 * np.arange(edges[-1]) + 1), edges[:-1], axis=-1)
    return np.asarray(sums / np.diff(edges**2))


def _floors(skies: ChannelFactors) -> Array:
    """`(sample, field, band, term)`."""
    count, fields, bands = skies.noise.shape
    rms = np.log(skies.factors.diagonal(0, -2, -1)).swapaxes(1, 2).reshape(count, bands, fields, -1)
    nulls = rms.swapaxes(1, 2)[..., :-1]
    terms = np.concatenate([np.ones((count, fields, bands, 1)), nulls, nulls**2], axis=-1)
    return np.asarray(terms * skies.noise[..., None])
