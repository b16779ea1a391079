"""From a prior, through a sky and an instrument, to labelled maps."""

from dataclasses import dataclass

import numpy as np

from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.skies import Sky
from cmbforge.simulations.skies.images import ImageSky


@dataclass(frozen=True)
class Simulator:
    priors: Priors
    sky: Sky | ImageSky
    instrument: Instrument

    def simulate(self, seed: int, split: Split, samples: range, first_sky: int = 0) -> Samples:
        """The given sample numbers of a split, whose sample 0 has the sky id `first_sky`.

        The random numbers depend on the seed, the split and the first sample alone. The sky has
        a stream of its own, so that under one seed other noise or beams meet the same skies.
        """
        sequence = np.random.SeedSequence(seed, spawn_key=(SPLITS.index(split), samples.start))
        sky_rng, instrument_rng = np.random.default_rng(sequence).spawn(2)
        numbers = np.array(samples)
        if isinstance(self.sky, ImageSky):
            maps, ids = self.sky.draw_maps(split, numbers, rng=sky_rng)
            maps = maps.repeat(len(self.instrument.channels), axis=1)
            maps, _ = self.instrument.record(maps, None, split, numbers, rng=instrument_rng)
            return Samples(maps, self.sky.labels[ids, None].astype(float), ids)
        ids = first_sky + numbers
        parameters = self.priors.draw(len(samples), rng=sky_rng)
        signal = self.sky.draw(self.priors.named(parameters), ids, rng=sky_rng)
        self._check(signal.coefficients, len(samples))
        maps, response = self.instrument.observe(signal, split, numbers, rng=instrument_rng)
        return Samples(maps.astype(np.float32, copy=False), parameters, ids, response)

    def _check(self, coefficients: Array, count: int) -> None:
        expected = (count, len(self.instrument.fields), (self.instrument.lmax + 1) ** 2)
        name = type(self.sky).__name__
        if coefficients.shape != expected:
            raise InputError(
                f"The sky model {name} gave coefficients of shape {coefficients.shape}: "
                f"make them (sample, field, mode) = {expected}."
            )
        if not np.isfinite(coefficients.sum()):
            raise InputError(f"The sky model {name} gave NaN or infinity: check its spectra.")
