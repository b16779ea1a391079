"""Training skies as sums of a CMB, a Galaxy and a noise, each of which is used many times.

The three are independent, and the weighting is linear. So a few of each are weighted once, and are
then put together in many ways, with fresh signs. A CMB that has `Components` gets fresh values of
its parameters too. Each sum is a true sky of the experiment, at a small part of a new one's cost.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

import numpy as np

from cmbforge.simulations.beams import Beams
from cmbforge.simulations.components import Components
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Instrument, Observation
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import HasSpectra

VARIANTS, PARTS = 24, 3
GROUP_VALUES, SMALLEST_GROUP, LARGEST_GROUP = 2**24, 4, 16
STREAM = 4  # beside those of the three splits, and of the components


def can_pair(simulator: Simulator) -> bool:
    """Whether there are foregrounds, and the three parts are independent and free in their signs.

    An uncertain gain, beam or angle ties the CMB to the Galaxy.
    """
    instrument = simulator.instrument
    nuisances = {name for channel in instrument.channels for name in channel.nuisances}
    noises = [noise for channel in instrument.channels for noise in channel.noise]
    is_gaussian = isinstance(simulator.sky, HasSpectra) and all(n.gives_covariance for n in noises)
    return (
        is_gaussian and bool(instrument.foregrounds) and nuisances <= {"noise_level", "band_shift"}
    )


@dataclass(frozen=True)
class Pairing:
    """Makes `VARIANTS` summaries for each training sky of a simulator that `can_pair`."""

    simulator: Simulator
    components: Components | None = None

    @property
    def group(self) -> int:
        """How many skies exchange their parts."""
        instrument = self.simulator.instrument
        values = len(instrument.channels) * len(instrument.fields) * instrument.mask.size
        return min(max(GROUP_VALUES // values, SMALLEST_GROUP), LARGEST_GROUP)

    def summarise(
        self,
        seed: int,
        samples: range,
        weigh: Callable[[Array], Array],
        reduce: Callable[[Array], Array],
    ) -> Samples:
        """One group's summaries, with their variants as `products`. The first variant is itself.

        Args:
            seed: The experiment's.
            samples: Numbers in the training split.
            weigh: A linear map from `(sample, channel × field, cell)` to `(sample, channel × field,
                mode)`, which keeps the channels apart.
            reduce: From those to summaries, `(sample, number)`.
        """
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(STREAM, samples.start)))
        numbers, channels = np.array(samples), len(self.simulator.instrument.channels)
        values, libraries = self._draw(seed, samples, rng)
        places = list(pairwise(accumulate(map(len, libraries), initial=0)))
        parts = np.concatenate([weigh(libraries.pop(0)) for _ in places])
        by_channel = parts.reshape(len(parts), channels, -1).swapaxes(0, 1)

        def variant(number: int) -> Array:
            mixing = self._mixing(numbers, number, places, rng)
            total = np.empty((len(numbers), *parts.shape[1:]), np.float32)
            np.matmul(
                mixing, by_channel, out=total.reshape(len(total), channels, -1).swapaxes(0, 1)
            )
            return reduce(total)

        variants = np.stack([variant(number) for number in range(VARIANTS)], axis=1)
        parameters, nuisances = (
            np.stack([values[name] for name in priors], axis=1) if priors else None
            for priors in (self.simulator.priors, self.simulator.nuisances)
        )
        assert parameters is not None
        return Samples(variants[:, 0], parameters, numbers, None, nuisances, variants)

    def _mixing(
        self, skies: Array, variant: int, places: list[tuple[int, int]], rng: np.random.Generator
    ) -> Array:
        """How much of each part goes into each sky, `(channel, sky, part)`."""
        channels, rows = len(self.simulator.instrument.channels), np.arange(len(skies))
        amplitudes = np.ones((len(places), channels, len(skies)))
        if self.components:
            weights = self.components.weights[_points(self.components, skies, variant)]
            amplitudes[: weights.shape[1]] = np.sqrt(weights).T[:, None]
        if variant:
            amplitudes[:-1] *= rng.choice([-1, 1], (len(places) - 1, 1, len(skies)))
            amplitudes[-1] *= rng.choice([-1, 1], (channels, len(skies)))
        mixing = np.zeros((channels, len(skies), places[-1][1]), np.float32)
        for (start, stop), amplitude in zip(places, amplitudes, strict=True):
            keeps_label = start == 0 and not self.components
            order = rows if keeps_label or not variant else rng.permutation(rows)
            mixing[:, rows, start + order % (stop - start)] = amplitude
        return mixing

    def _draw(
        self, seed: int, samples: range, rng: np.random.Generator
    ) -> tuple[dict[str, Array], list[Array]]:
        """The skies' own values by name, and the maps of each kind of part, with the noise last."""
        whole, numbers = self.simulator.instrument, np.array(samples)
        quiet = replace(
            whole,
            channels=tuple(replace(channel, noise=()) for channel in whole.channels),
            preparation=replace(whole.preparation, regularising_noise=0),
        )
        first = replace(self.simulator, instrument=_clear(quiet))
        if self.components:
            half, _ = self.components.draw(first, seed, samples[: -(-len(samples) // 2)])
            points = _points(self.components, numbers, 0)
            values = first.priors.named(self.components.parameters[points])
            values |= first.sky_nuisances.named(self.components.nuisances[points])
            libraries = list(half.maps.swapaxes(0, 1))
        else:
            drawn = first.simulate(seed, "train", samples)
            values, libraries = first.priors.named(drawn.parameters), [drawn.maps]
            values |= {} if drawn.nuisances is None else first.nuisances.named(drawn.nuisances)
        galaxy, noise = (_with_no_sky(own, numbers, rng) for own in (quiet, _clear(whole)))
        levels = {name: own for name, own in noise.nuisances.items() if "noise_level" in name}
        return values | galaxy.nuisances | levels, [*libraries, galaxy.maps, noise.maps]


def any_variant(components: Components | None, skies: Samples, rng: np.random.Generator) -> Samples:
    """One of the variants that `Pairing` made of each sky, with its parameters."""
    assert skies.products is not None
    count, variants, _ = skies.products.shape
    chosen, parameters = np.asarray(rng.integers(variants, size=count)), skies.parameters
    if components:
        parameters = components.parameters[_points(components, skies.sky, chosen)]
    return Samples(skies.products[np.arange(count), chosen], parameters, skies.sky)


def _points(components: Components, skies: Array, variants: Array | int) -> Array:
    """At which of the components' points these variants are, so that no store need say."""
    points: Array = (skies * VARIANTS + variants) % len(components.weights)
    return points


def _clear(instrument: Instrument) -> Instrument:
    return replace(instrument, foregrounds=())


def _with_no_sky(instrument: Instrument, samples: Array, rng: np.random.Generator) -> Observation:
    def blank(beams: Beams) -> tuple[Array, None]:
        rows = len(beams.transfers) * len(instrument.fields)
        return np.zeros((beams.count, rows, instrument.mask.size), np.float32), None

    return instrument.observe(blank, "train", samples, rng=rng)
