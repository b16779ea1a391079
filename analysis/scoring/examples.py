"""A look at the first few test maps: one of them, and their spectra beside theory."""

from dataclasses import dataclass

import numpy as np

from cmbforge.analysis.gaussian.full_sky import mean_noise
from cmbforge.analysis.gaussian.sky_spectra import SkySpectra
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array
from cmbforge.simulations.harmonics import cross_spectra
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.least_squares import LARGEST_EXACT_NSIDE, analyse
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import GaussianSky
from cmbforge.simulations.sphere.transform import adjoint

AVERAGED_MAPS = 32


@dataclass(frozen=True)
class Example:
    maps: Array
    """The first test map, `(channel × field, cell)`."""
    instrument: Instrument | None = None
    averaged: int = 0
    """The number of maps behind the spectra."""
    measured: Array | None = None
    """The mean auto-spectra, divided by f_sky, `(channel × field, ℓ)`."""
    theory: Array | None = None
    """The beamed signal at those maps' parameters, plus the noise, `(channel × field, ℓ)`."""

    @property
    def harmonic_fields(self) -> str:
        return "" if self.instrument is None else HARMONIC_FIELDS[self.instrument.fields]


def example_of(samples: Samples, simulator: Simulator | None) -> Example:
    first = samples.maps[0].copy()
    if simulator is None:
        return Example(first)
    instrument = simulator.instrument
    lmax = min(instrument.lmax, 3 * instrument.nside - 1)
    maps = samples.maps[:AVERAGED_MAPS]
    channels = np.split(maps, len(instrument.channels), axis=1)
    measured = np.concatenate([_mean_power(each, instrument, lmax) for each in channels])
    if not isinstance(simulator.sky, GaussianSky):
        return Example(first, instrument, len(maps), measured)

    spectra = SkySpectra(simulator.sky, simulator.priors)(samples.parameters[:AVERAGED_MAPS])
    signal = np.einsum("slff->fl", spectra) / len(maps)
    theory = [signal * c.transfer**2 + mean_noise(instrument, c) for c in instrument.channels]
    return Example(first, instrument, len(maps), measured, np.concatenate(theory)[:, : lmax + 1])


def _mean_power(maps: Array, instrument: Instrument, lmax: int) -> Array:
    if instrument.mask.all() and instrument.nside <= LARGEST_EXACT_NSIDE:
        coefficients = analyse(maps, lmax)
    else:
        coefficients = adjoint(maps, lmax) * (4 * np.pi / instrument.mask.size)
    power: Array = np.einsum("slff->fl", cross_spectra(coefficients))
    power /= len(maps) * instrument.mask.mean()
    return power
