"""The amplitudes of foregrounds and the gains of channels, as the likelihoods and bounds see them.

Each uniform prior is taken as the normal one with its mean and variance.
"""

from dataclasses import replace

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.priors import Priors


def templates(instrument: Instrument) -> tuple[Array, Array]:
    """The mean of all foregrounds, `(channel × field, cell)`, and what one σ of each one's
    amplitude adds, `(foreground, channel × field, cell)`. Both are masked and cleaned as maps are.
    """
    shape = (len(instrument.channels) * len(instrument.fields), instrument.mask.size)
    maps = np.array(instrument.templates, np.float64)
    maps = maps.reshape(-1, *shape)
    low, high = np.reshape(
        [f.nuisances["amplitude"].bounds for f in instrument.foregrounds], (-1, 2)
    ).T
    if instrument.foregrounds:
        instrument.preparation.project(maps)
    return np.tensordot((low + high) / 2, maps, 1), maps * _sigma(low, high)[:, None, None]


def gain_sigma(instrument: Instrument) -> float:
    """The standard deviation of each channel's gain."""
    return max(
        (c.nuisances["gain"].sigma for c in instrument.channels if "gain" in c.nuisances),
        default=0.0,
    )


def at_mean_gain(instrument: Instrument) -> Instrument:
    """The same instrument, with its mean gain moved into the beams and the templates."""
    if not instrument.is_uncertain("gain"):
        return instrument
    low, high = instrument.channels[0].nuisances["gain"].bounds
    gain = (low + high) / 2
    relative = Priors({"gain": (low / gain, high / gain)})
    return replace(
        instrument,
        channels=tuple(
            replace(c, transfer=gain * c.transfer, nuisances=relative) for c in instrument.channels
        ),
        foregrounds=tuple(
            Template(gain * t, f.nuisances["amplitude"])
            for t, f in zip(instrument.templates, instrument.foregrounds, strict=True)
        ),
    )


def _sigma(low: Array, high: Array) -> Array:
    sigma: Array = (high - low) / np.sqrt(12)
    return sigma
