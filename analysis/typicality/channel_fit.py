"""Whether any training Galaxy could explain a sky's channels.

It looks at the spectra between combinations of the channels, which are all that a cleaning network
reads. A misfit that is lost in each channel's own variance stands out there.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.analysis.typicality.aspect import band_names
from cmbforge.analysis.typicality.mixture import Mixture
from cmbforge.simulations.channel_spectra import ChannelFactors
from cmbforge.simulations.conventions import Array

# Of false alarms. A third emitter can lie not far beyond the training Galaxies, so they are many.
OVERALL_RATE, BANDED_RATE = 0.007, 0.003
NEARLY_ONE = 0.999
NAMED_CHANNELS, NAMED_SHARE = 3, 0.25  # of the weight of a combination's chief channel
CAUSES = "another emitter; a wrong gain, beam, angle, unit or order; or other noise?"


@dataclass(frozen=True)
class ChannelFit:
    """Two regions that the training skies lie in."""

    overall: Mixture
    """Of each combination's power and its correlations with the others, over all bands."""
    banded: Mixture
    """Of each combination's power in each band."""
    usual: Array
    """The mean and the spread of the former in each band, `(2, group, band, feature)`."""

    @classmethod
    def fit(cls, fitted: Iterable[ChannelFactors], held_out: Iterable[ChannelFactors]) -> Self:
        """From batches of training skies, and of others that share no part with them."""
        sums, own = [], []
        for batch in fitted:
            features = _features(batch)
            sums.append(np.stack([features.sum(axis=0), np.square(features).sum(axis=0)]))
            own.append(_reduced(batch, features))
        first = [np.concatenate(parts) for parts in zip(*own, strict=True)]
        others = (_reduced(batch, _features(batch)) for batch in held_out)
        second = [np.concatenate(parts) for parts in zip(*others, strict=True)]
        mean, square = np.sum(sums, axis=0) / len(first[0])
        brightness = first[1].sum(axis=1)
        return cls(
            Mixture.fit(first[0], brightness, second[0], OVERALL_RATE),
            Mixture.fit(first[1], brightness, second[1], BANDED_RATE),
            np.stack([mean, np.sqrt((square - mean**2).clip(1e-12))]),
        )

    def objections(
        self, skies: ChannelFactors, channels: Sequence[str], fields: str
    ) -> list[str | None]:
        """For each sky, which combination and which scales are off, or None if it fits.

        `channels` are their names, such as "93 GHz", and `fields` are the harmonic ones.
        """
        with np.errstate(all="ignore"):
            features = _features(skies)
            overall, banded = _reduced(skies, features)
            fits = self.overall.distances(overall) <= self.overall.threshold
            fits_bands = self.banded.distances(banded) <= self.banded.threshold
        words, found = _Words(skies, channels, fields), list[str | None]()
        for row, own in enumerate(features):
            if not np.isfinite(own).all():
                found.append("a channel is zero or infinite over much of the kept sky")
            elif not fits[row]:
                found.append(self._overall(own, overall[row], words))
            else:
                found.append(None if fits_bands[row] else self._banded(banded[row], words))
        return found

    def _overall(self, features: Array, overall: Array, words: _Words) -> str:
        worst, pull = self.overall.strangest(overall)
        group, feature = divmod(worst, features.shape[-1])
        if group >= len(features):
            channel = words.channels[worst - features[:, 0].size]
            return f"the noise between its splits at {channel} is unlike any in training"
        mean, spread = self.usual[:, group, :, feature]
        excess = np.sign(pull) * (features[group, :, feature] - mean) / spread
        bands = np.flatnonzero(excess >= min(excess.max() / 2, excess.max()))
        return words.sentence(group, range(bands[0], bands[-1] + 1), feature, pull)

    def _banded(self, banded: Array, words: _Words) -> str:
        worst, pull = self.banded.strangest(banded)
        group, band, combination = map(int, np.unravel_index(worst, words.skies.basis.shape[:3]))
        return words.sentence(group, range(band, band + 1), combination, pull)


def _features(skies: ChannelFactors) -> Array:
    """ln of each combination's rms, then the correlations; `(sample, group, band, feature)`."""
    factors = skies.factors.astype(float)
    rows, columns = np.tril_indices(factors.shape[-1], -1)
    correlations = (factors / np.linalg.norm(factors, axis=-1, keepdims=True))[..., rows, columns]
    parts = [np.log(factors.diagonal(0, -2, -1)), np.arctanh(NEARLY_ONE * correlations)]
    return np.concatenate(parts, axis=-1)


def _reduced(skies: ChannelFactors, features: Array) -> tuple[Array, Array]:
    """The features of the two regions, each `(sample, feature)`."""
    overall = np.average(features, axis=2, weights=np.diff(skies.edges**2) ** 0.5)
    powers = features[..., : skies.factors.shape[-1]].reshape(len(features), -1)
    return np.hstack([overall.reshape(len(features), -1), skies.noise_levels]), powers


@dataclass(frozen=True)
class _Words:
    skies: ChannelFactors
    channels: Sequence[str]
    fields: str

    def sentence(self, group: int, bands: range, feature: int, pull: float) -> str:
        size, middle = self.skies.basis.shape[-1], bands[len(bands) // 2]
        (scales,) = band_names(self.skies.edges[[bands.start, bands.stop]])
        if feature < size:
            subject = self._combination(group, middle, feature)
            fault = f"{subject} has too {'much' if pull > 0 else 'little'} power"
        else:
            pair = np.transpose(np.tril_indices(size, -1))[feature - size]
            first, second = (self._combination(group, middle, own) for own in pair)
            fault = f"the correlation between {first} and {second} is off"
        return f"no training Galaxy explains its channels, as {fault} at {scales} ({CAUSES})"

    def _combination(self, group: int, band: int, combination: int) -> str:
        place, number = divmod(combination, len(self.channels))
        field = self.fields[group + place]
        if number == len(self.channels) - 1:
            return f"the cleaned {field}"
        weights = np.abs(self.skies.basis[group, band, combination]).reshape(-1, len(self.channels))
        chief = np.argsort(-weights[place])[:NAMED_CHANNELS]
        count = max(2, np.sum(weights[place, chief] > NAMED_SHARE * weights[place].max()))
        *others, last = (self.channels[channel] for channel in sorted(chief[:count]))
        return f"a CMB-free {field} combination of {', '.join(others)} and {last}"
