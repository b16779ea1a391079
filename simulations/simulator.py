"""From a prior, through a sky and an instrument, to labelled maps."""

from dataclasses import dataclass, field

import numpy as np

from cmbforge.simulations.beams import Beams
from cmbforge.simulations.conventions import SPLITS, Array, Split
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import Samples, without_lone_axis
from cmbforge.simulations.skies import LabelledSky, Sky


@dataclass(frozen=True)
class Simulator:
    """All that decides an experiment's maps, but for the seed."""

    priors: Priors
    """Of the parameters that are estimated."""
    sky: Sky | LabelledSky
    instrument: Instrument
    sky_nuisances: Priors = field(default_factory=Priors)
    """Of the sky's other parameters, which are drawn for each sky and marginalised over."""

    @property
    def nuisances(self) -> Priors:
        """The sky's and then the instrument's: the columns of `Samples.nuisances`."""
        return self.sky_nuisances | self.instrument.nuisances

    def simulate(self, seed: int, split: Split, samples: range, first_sky: int = 0) -> Samples:
        """The given sample numbers of a split, whose sample 0 has the sky id `first_sky`.

        The random numbers depend on the seed, the split and the first sample alone. The sky has
        a stream of its own, so that under one seed other noise or beams meet the same skies.

        Raises:
            InputError: If the sky model gives coefficients of another shape, or not finite.
        """
        sequence = np.random.SeedSequence(seed, spawn_key=(SPLITS.index(split), samples.start))
        sky_rng, instrument_rng = np.random.default_rng(sequence).spawn(2)
        numbers = np.array(samples)
        drawn: dict[str, Array] = {}

        if isinstance(self.sky, LabelledSky):
            maps, labels, ids = self.sky.draw_labelled(split, numbers, rng=sky_rng)
            parameters = labels[:, None].astype(float)

            def view(beams: Beams) -> tuple[Array, Array | None]:
                return np.tile(maps, (1, len(beams.transfers), 1)), None

        else:
            ids = first_sky + numbers
            parameters = self.priors.draw(len(samples), rng=sky_rng)
            drawn = self.sky_nuisances.named(self.sky_nuisances.draw(len(samples), rng=sky_rng))
            signal = self.sky.draw(self.priors.named(parameters) | drawn, ids, rng=sky_rng)
            self._check(signal.coefficients, len(samples))

            def view(beams: Beams) -> tuple[Array, Array | None]:
                response = None
                if (derivatives := signal.response) is not None:
                    each = derivatives.reshape(len(samples), -1, *derivatives.shape[-2:])
                    response = np.stack([beams.see(own) for own in each.swapaxes(0, 1)])
                return beams.see(signal.coefficients), response

        seen = self.instrument.observe(view, split, numbers, rng=instrument_rng)
        columns = [*drawn.values(), *seen.nuisances.values()]
        nuisances = np.stack(columns, axis=1) if columns else None
        maps = seen.maps.astype(np.float32, copy=False)
        response = (
            None if seen.response is None else without_lone_axis(seen.response.swapaxes(0, 1))
        )
        return Samples(maps, parameters, ids, response, nuisances)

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
