"""What stands between the sky and a map: beams, foregrounds, gains, noise and the mask."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple, Self, get_args

import numpy as np

from cmbforge.simulations.bands import Band
from cmbforge.simulations.beams import Beams
from cmbforge.simulations.conventions import Array, Fields, Split, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.galaxy import Foreground
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.noise.scaled import ScaledNoise
from cmbforge.simulations.polarisation import turn_maps
from cmbforge.simulations.priors import Prior, Priors

Factor = Literal["gain", "noise_level", "beam_width", "angle", "band_shift"]
"""What may be uncertain in a channel. The first three multiply the nominal value, so 1 changes
nothing. `angle` turns the polarisation by so many degrees, and `band_shift` moves the band by that
fraction of its frequencies."""


@dataclass(frozen=True)
class Channel:
    """One band of an instrument."""

    transfer: Array
    """The beam, times any pixel window and any filter's transfer function, `(field, lmax + 1)`."""
    noise: tuple[Noise, ...] = ()
    nuisances: Priors = field(default_factory=Priors)
    """The prior of each `Factor` that is uncertain. `noise_level` multiplies the noise's rms."""
    window: Array | float = 1.0
    """The pixel window and the filter within `transfer`, which a wider beam leaves as they are."""
    band: Band | None = None
    """Its frequencies, if they are known."""

    def beam_change(self, widths: Array) -> Array:
        """The factors `(..., field, ℓ)` on `transfer` for a beam that is `widths` times as wide.

        B_ℓ becomes B_ℓ^(w²): exact for a Gaussian, and for any other beam in its second moment.
        """
        is_seen = self.transfer != 0
        beam = np.abs(np.divide(self.transfer, self.window, np.ones(is_seen.shape), where=is_seen))
        change: Array = beam.clip(1e-30, 1) ** (np.asarray(widths)[..., None, None] ** 2 - 1)
        return change


class Observation(NamedTuple):
    """What an instrument makes of a batch of skies."""

    maps: Array
    """`(sample, channel × field, cell)`."""
    response: Array | None
    """Of a sky that has one, seen with the same beams and gains."""
    nuisances: dict[str, Array]
    """The value that each sky had of `Instrument.nuisances`, `(sample,)`."""


@dataclass(frozen=True)
class Instrument:
    """Channel c records  gain_c × beam_c ∗ (sky + foregrounds_c) + noise_c,  then is prepared.

    Its angle turns the sky and the foregrounds alike, and not the noise.
    """

    channels: tuple[Channel, ...]
    preparation: Preparation
    foregrounds: tuple[Foreground, ...] = ()
    splits: int = 1
    """Into how many parts with independent noise the data are cut. `channels` then holds all the
    bands of the first part, then those of the second, and so on. The parts share all but their
    noise and its level, so skies and foregrounds are seen through the first part's beams alone."""

    @property
    def first_split(self) -> tuple[Channel, ...]:
        """One channel for each band."""
        return self.channels[: len(self.channels) // self.splits]

    @property
    def bands(self) -> list[Band]:
        """Each channel's nominal one, or none at all if any is unknown."""
        known = [channel.band for channel in self.channels if channel.band]
        return known if len(known) == len(self.channels) else []

    @property
    def fields(self) -> Fields:
        """The Stokes fields that each channel has."""
        return self.preparation.fields

    @property
    def mask(self) -> Array:
        """True where the sky is kept, `(cell,)`."""
        return self.preparation.mask

    @property
    def nside(self) -> int:
        """Of the maps."""
        return nside_of(self.mask)

    @property
    def lmax(self) -> int:
        """The sky's highest multipole."""
        return int(self.channels[0].transfer.shape[1]) - 1

    @property
    def even_noise(self) -> bool:
        """Whether the noise is the same in every direction."""
        return all(noise.isotropic for channel in self.channels for noise in channel.noise)

    @property
    def templates(self) -> list[Array]:
        """The patterns of the foregrounds that are rigid, each `(channel × field, cell)`."""
        patterns = (each.template for each in self.foregrounds)
        return [self._in_each_split(pattern) for pattern in patterns if pattern is not None]

    @property
    def nuisances(self) -> Priors:
        """All that vary, such as `foreground_0_amplitude`, `gain`, or of several `gain_0`."""
        every = {name: prior for group in self._groups for name, prior in group.items()}
        return Priors({name: prior for name, prior in every.items() if prior.sigma > 0})

    def name_of(self, factor: Factor, channel: int) -> str:
        """The name in `nuisances` of one channel's factor. Splits have only their noise levels."""
        count = len(self.channels if factor == "noise_level" else self.first_split)
        return f"{factor}_{channel % count}" if count > 1 else factor

    def split_into(self, parts: int) -> Self:
        """The same data in that many parts, each with `parts` times the noise's variance.

        Raises:
            InputError: If a noise is not Gaussian, so that its parts are unknown.
        """
        if parts == 1:
            return self
        if not all(noise.gives_covariance for each in self.channels for noise in each.noise):
            raise InputError(
                "Noise maps, and a noise model that gives no covariance, do not say what the noise "
                "of a part of the data is: in place of splits, list each part as a channel with "
                "noise of its own."
            )
        channels = tuple(
            replace(each, noise=tuple(ScaledNoise(noise, parts**0.5) for noise in each.noise))
            for each in self.channels
        )
        return replace(self, channels=channels * parts, splits=self.splits * parts)

    def doubting(self, **priors: Prior | tuple[float, float]) -> Self:
        """The same instrument, in each of whose channels these factors have these priors."""
        channels = [replace(c, nuisances=c.nuisances | Priors(priors)) for c in self.channels]
        return replace(self, channels=tuple(channels))

    def observe(
        self,
        view: Callable[[Beams], tuple[Array, Array | None]],
        split: Split,
        samples: Array,
        *,
        rng: np.random.Generator,
    ) -> Observation:
        """Observe the given sample numbers of a split.

        `view` gives the skies' noiseless maps through the beams, and their response if any,
        which may be a stack of several.
        """
        drawn: dict[str, Array] = {}
        for group in self._groups:
            drawn |= group.named(group.draw(len(samples), rng=rng))

        def each_band(factor: Factor) -> list[Array | None]:
            return [drawn.get(self.name_of(factor, n)) for n in range(len(self.first_split))]

        beams = self.beams(len(samples), each_band("beam_width"), each_band("band_shift"))
        maps, response = view(beams)
        for number, foreground in enumerate(self.foregrounds):
            own = {name: drawn[f"foreground_{number}_{name}"] for name in foreground.nuisances}
            maps += foreground.draw(own, beams, rng=rng)

        def recorded(signal: Array) -> Array:
            each = self._by_channel(signal), each_band("gain"), each_band("angle")
            for part, gain, angle in zip(*each, strict=True):
                if gain is not None:
                    part *= gain[:, None, None]
                if angle is not None:
                    turn_maps(part, angle)
            return self._in_each_split(signal)

        maps, response = recorded(maps), None if response is None else recorded(response)
        levels = [drawn.get(self.name_of("noise_level", n)) for n in range(len(self.channels))]
        for channel, part, level in zip(self.channels, self._by_channel(maps), levels, strict=True):
            for noise in channel.noise:
                added = noise.draw(split, samples, rng=rng)
                part += added if level is None else added * level[:, None, None]

        if response is not None:
            self.preparation.project(response)
        maps = self.preparation(maps, rng=rng)
        return Observation(maps, response, {name: drawn[name] for name in self.nuisances})

    def beams(
        self, count: int, widths: Sequence[Array | None], shifts: Sequence[Array | None]
    ) -> Beams:
        """The first split's for `count` skies, at each band's width and shift, `(sample,)`."""
        channels = self.first_split
        pairs = zip(channels, widths, strict=True)
        changes = [None if width is None else c.beam_change(width) for c, width in pairs]
        bands = [
            band if shift is None else band.shifted(shift)
            for band, shift in zip(self.bands, shifts, strict=False)
        ]
        return Beams(self.nside, count, [channel.transfer for channel in channels], changes, bands)

    def noise_sketch(self, channel: Channel) -> tuple[Array, Array]:
        """A channel's nominal noise: a white variance `(field, cell)` plus a spectrum `(field, ℓ)`.

        The variance includes the regularising noise.
        """
        shape = (len(self.fields), self.mask.size)
        variance = np.full(shape, float(self.preparation.regularising_noise) ** 2)
        spectrum = np.zeros(channel.transfer.shape)
        for noise in channel.noise:
            white, coloured = noise.sketch()
            variance += white
            spectrum += coloured
        return variance, spectrum

    def _by_channel(self, maps: Array) -> list[Array]:
        return np.split(maps, maps.shape[-2] // len(self.fields), axis=-2)

    def _in_each_split(self, maps: Array) -> Array:
        return maps if self.splits == 1 else np.concatenate([maps] * self.splits, axis=-2)

    @property
    def _groups(self) -> list[Priors]:
        """The nuisances in the order of their draws, on which a seed's maps depend."""
        groups = [
            {f"foreground_{number}_{name}": prior for name, prior in foreground.nuisances.items()}
            for number, foreground in enumerate(self.foregrounds)
        ]
        for factor in get_args(Factor):
            priors = [channel.nuisances.get(factor) for channel in self.channels]
            groups.append({self.name_of(factor, n): p for n, p in enumerate(priors) if p})
        return [Priors(group) for group in groups]
