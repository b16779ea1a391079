"""How well an instrument can measure the spectra."""

import numpy as np

from cmbforge.simulations.conventions import HARMONIC_FIELDS
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.spectra.error_bars import ErrorBars


def error_bars(instrument: Instrument) -> ErrorBars:
    """A lower bound: all channels together, each as deep as in its best cell, and no Galaxy."""
    seen = ["TEB".index(field) for field in HARMONIC_FIELDS[instrument.fields]]
    is_t = np.array(seen) == 0
    weight = np.zeros((instrument.lmax + 1, 3))
    for channel in instrument.channels:
        variance, spectrum = instrument.noise_sketch(channel)
        white = variance[:, instrument.mask].min(axis=1) * 4 * np.pi / instrument.mask.size
        white = np.where(is_t, white, white[-2:].min())  # E and B each draw on both Q and U
        weight[:, seen] += channel.transfer.T**2 / np.maximum(white + spectrum.T, 1e-100)
    noise = np.divide(1, weight, np.full(weight.shape, np.inf), where=weight > 1e-100)
    return ErrorBars(noise, float(instrument.mask.mean()))
