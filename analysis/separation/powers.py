"""The band powers between the channels of a cut sky."""

from dataclasses import replace

import numpy as np

from cmbforge.analysis.bands.quadratic import Quadratic
from cmbforge.analysis.gaussian.model import GaussianModel
from cmbforge.simulations.channel_spectra import band_matrices
from cmbforge.simulations.conventions import Array, multipoles
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.simulator import Simulator

SKIES_AT_ONCE = 4


def differences(instrument: Instrument) -> Array:
    """`(row, frequency)`: each channel less the quietest one, and last that one itself."""
    channels = instrument.first_split
    quietest = np.argmin([np.median(instrument.noise_sketch(c)[0]) for c in channels])
    identity = np.eye(len(channels))
    others = np.delete(identity, quietest, axis=0) - identity[quietest]
    return np.vstack([others, identity[quietest]])


class ChannelPowers:
    """The mean of x xᵀ over the modes of each slot, a matrix between the `differences`.

    Every channel goes through the one filter that suits the cleaned sky, so that a foreground
    cancels between channels mode by mode, while E stays out of B. Its own beam is then exchanged
    for the cleaned sky's. Splits are averaged first.

    Args:
        simulator: The experiment.
        edges: The first ℓ of each band, and one past the last ℓ of all.

    Raises:
        Withheld: If the bands hold no signal.
    """

    def __init__(self, simulator: Simulator, edges: Array) -> None:
        instrument = simulator.instrument
        fields, priors = instrument.fields, simulator.priors | simulator.sky_nuisances
        self._splits, self._rows = instrument.splits, differences(instrument)
        survey = Survey.of(instrument, priors, simulator.sky)
        deepest = instrument.channels[survey.deepest(fields).start // len(fields)]
        preparation = replace(instrument.preparation, regularising_noise=0.0)
        alone = Instrument((Channel(deepest.transfer),), preparation)
        self.bare = replace(simulator, instrument=alone)
        """The experiment with the cleaned sky's beam, and neither foregrounds nor noise."""
        self.quadratic = Quadratic(GaussianModel(self.bare), edges, survey.shared(fields))
        """Of one channel with that beam."""
        changes = survey.unbeaming(fields).reshape(-1, *deepest.transfer.shape)
        self.beam_changes: Array = changes[: len(self._rows)]
        """The factors that give each channel that beam, `(channel, field, ℓ)`."""
        self.slots: Array = self.quadratic.modes > 0
        """Which bands of which fields have modes, `(band, field)`."""

    def __call__(self, maps: Array) -> Array:
        """From `(sample, channel × field, cell)` to `(sample, slot, row, row)`."""
        batches = np.split(maps, range(SKIES_AT_ONCE, len(maps), SKIES_AT_ONCE))
        return np.concatenate([self.products(self.coefficients(batch)) for batch in batches])

    @property
    def seconds(self) -> float:
        """Roughly what one sky costs one core."""
        return len(self._rows) * self.quadratic.seconds

    def coefficients(self, maps: Array) -> Array:
        """From `(sample, channel × field, cell)` to x, `(sample, field, row, mode)`."""
        shape = (-1, self.slots.shape[1], maps.shape[-1])
        averaged = maps.reshape(len(maps), self._splits, -1).mean(axis=1).reshape(shape)
        changes = self.beam_changes[..., multipoles(self.quadratic.filter.lmax)]
        filtered = self.quadratic.coefficients(averaged).reshape(-1, *changes.shape)
        rows: Array = self._rows @ (filtered * changes).swapaxes(1, 2)
        return rows

    def products(self, coefficients: Array) -> Array:
        """From `(sample, field, row, mode)` to `(sample, slot, row, row)`."""
        powers: Array = band_matrices(coefficients, self.quadratic.edges).swapaxes(1, 2)
        return np.asarray(powers[:, self.slots])
