"""The amplitudes of foregrounds and the gains of channels, as the likelihoods and bounds see them.

Each uniform prior is taken as the normal one with its mean and variance.
"""

from dataclasses import replace

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Instrument


def templates(instrument: Instrument) -> tuple[Array, Array]:
    """The mean of all foregrounds, `(channel × field, cell)`, and what one σ of each one's
    amplitude adds, `(foreground, channel × field, cell)`. Both are masked and cleaned as maps are.
    """
    shape = (len(instrument.channels) * len(instrument.fields), instrument.mask.size)
    maps = np.array([foreground.template for foreground in instrument.foregrounds], np.float64)
    maps = maps.reshape(-1, *shape)
    low, high = np.reshape([each.amplitude for each in instrument.foregrounds], (-1, 2)).T
    if instrument.foregrounds:
        instrument.preparation.project(maps)
    return np.tensordot((low + high) / 2, maps, 1), maps * _sigma(low, high)[:, None, None]


def gain_sigma(instrument: Instrument) -> float:
    """The standard deviation of each channel's gain."""
    return float(_sigma(*np.array(instrument.calibration or (1, 1))))


def at_mean_gain(instrument: Instrument) -> Instrument:
    """The same instrument, with its mean gain moved into the beams and the templates."""
    if instrument.calibration is None:
        return instrument
    low, high = instrument.calibration
    gain = (low + high) / 2
    return replace(
        instrument,
        channels=tuple(replace(c, transfer=gain * c.transfer) for c in instrument.channels),
        foregrounds=tuple(replace(f, template=gain * f.template) for f in instrument.foregrounds),
        calibration=(low / gain, high / gain) if low < high else None,
    )


def _sigma(low: Array, high: Array) -> Array:
    sigma: Array = (high - low) / np.sqrt(12)
    return sigma
