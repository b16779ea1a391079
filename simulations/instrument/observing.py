"""What stands between the sky and a map: beams, foregrounds, calibration, noise and the mask."""

from dataclasses import dataclass

import numpy as np

from cmbforge.simulations.conventions import Array, Fields, Split, multipoles, nside_of
from cmbforge.simulations.galaxy.emission import Foreground
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.skies import Signal
from cmbforge.simulations.sphere.transform import synthesise


@dataclass(frozen=True)
class Channel:
    transfer: Array
    """The beam, times the pixel window if there is one, `(field, lmax + 1)`."""
    noise: tuple[Noise, ...] = ()

    def see(self, coefficients: Array, nside: int) -> Array:
        """Noiseless maps of a sky through this channel's beam."""
        if np.any(self.transfer != 1):
            lmax = self.transfer.shape[1] - 1
            coefficients = coefficients * self.transfer[:, multipoles(lmax)].astype(np.float32)
        return synthesise(coefficients, nside)


@dataclass(frozen=True)
class Instrument:
    """Channel c records  gain_c × beam_c ∗ (sky + foregrounds_c) + noise_c,  then is prepared."""

    channels: tuple[Channel, ...]
    preparation: Preparation
    foregrounds: tuple[Foreground, ...] = ()
    calibration: tuple[float, float] | None = None
    """The uniform prior of each channel's gain, a nuisance parameter."""

    @property
    def fields(self) -> Fields:
        return self.preparation.fields

    @property
    def mask(self) -> Array:
        return self.preparation.mask

    @property
    def nside(self) -> int:
        return nside_of(self.mask)

    @property
    def lmax(self) -> int:
        return int(self.channels[0].transfer.shape[1]) - 1

    @property
    def even_noise(self) -> bool:
        return all(noise.isotropic for channel in self.channels for noise in channel.noise)

    def observe(
        self, signal: Signal, split: Split, samples: Array, *, rng: np.random.Generator
    ) -> tuple[Array, Array | None]:
        """The maps of a signal, `(sample, channel × field, cell)`, and of its response if any."""
        response = None if signal.response is None else self._see(signal.response)
        return self.record(self._see(signal.coefficients), response, split, samples, rng=rng)

    def record(
        self,
        maps: Array,
        response: Array | None,
        split: Split,
        samples: Array,
        *,
        rng: np.random.Generator,
    ) -> tuple[Array, Array | None]:
        """All that comes after the beams, in place."""
        count, field_count = len(samples), len(self.fields)
        for foreground in self.foregrounds:
            maps += foreground.draw(count, rng=rng)
        if self.calibration:
            gains = rng.uniform(*self.calibration, (count, len(self.channels), 1))
            gains = gains.repeat(field_count, axis=1)
            maps *= gains
            if response is not None:
                response *= gains
        for channel, recorded in zip(
            self.channels, np.split(maps, len(self.channels), axis=1), strict=True
        ):
            for noise in channel.noise:
                recorded += noise.draw(split, samples, rng=rng)
        if response is not None:
            self.preparation.project(response)
        return self.preparation(maps, rng=rng), response

    def noise_sketch(self, channel: Channel) -> tuple[Array, Array]:
        """A channel's noise as a white variance, `(field, cell)`, plus a spectrum, `(field, ℓ)`.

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

    def _see(self, coefficients: Array) -> Array:
        seen = [channel.see(coefficients, self.nside) for channel in self.channels]
        return seen[0] if len(seen) == 1 else np.concatenate(seen, axis=1)
