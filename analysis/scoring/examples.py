"""A look at the first few test maps: one of them, and their spectra beside theory."""

from dataclasses import dataclass

import numpy as np

from cmbforge.analysis.gaussian.full_sky import mean_noise
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array
from cmbforge.simulations.harmonics import auto_spectra
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.least_squares import LARGEST_EXACT_NSIDE, analyse
from cmbforge.simulations.polarisation import turned_spectra
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import HasSpectra
from cmbforge.simulations.sphere.pseudo_spectra import pseudo_spectra

AVERAGED_MAPS = 32


@dataclass(frozen=True)
class Example:
    """What the report shows of the maps themselves."""

    maps: Array
    """The first test map, `(channel × field, cell)`."""
    instrument: Instrument | None = None
    averaged: int = 0
    """The number of maps behind the spectra."""
    measured: Array | None = None
    """The mean auto-spectra, divided by f_sky, `(channel × field, ℓ)`."""
    theory: Array | None = None
    """The beamed signal plus the noise, at each map's own values, `(channel × field, ℓ)`."""

    @property
    def harmonic_fields(self) -> str:
        """Such as "EB", or "" for maps of no known instrument."""
        return "" if self.instrument is None else HARMONIC_FIELDS[self.instrument.fields]


def example_of(samples: Samples, simulator: Simulator | None) -> Example:
    """From the first `AVERAGED_MAPS` samples. Without a simulator there are no spectra."""
    first = samples.maps[0].copy()
    if simulator is None:
        return Example(first)
    instrument = simulator.instrument
    lmax = min(instrument.lmax, 3 * instrument.nside - 1)
    maps = samples.maps[:AVERAGED_MAPS]
    channels = np.split(maps, len(instrument.channels), axis=1)
    measured = np.concatenate([_mean_power(each, instrument, lmax) for each in channels])
    if not isinstance(simulator.sky, HasSpectra):
        return Example(first, instrument, len(maps), measured)
    theory = _theory(samples[:AVERAGED_MAPS], simulator, simulator.sky)
    return Example(first, instrument, len(maps), measured, theory[:, : lmax + 1])


def _theory(samples: Samples, simulator: Simulator, sky: HasSpectra) -> Array:
    instrument, priors = simulator.instrument, simulator.nuisances
    # A store of an early release has no record of its gains.
    centres = np.tile(priors.centre, (len(samples.maps), 1))
    drawn = priors.named(centres if samples.nuisances is None else samples.nuisances)
    of_sky = {name: drawn[name] for name in simulator.sky_nuisances}
    spectra = sky.spectra(simulator.priors.named(samples.parameters) | of_sky)
    floor = instrument.preparation.regularising_noise**2 * 4 * np.pi / instrument.mask.size

    theory = []
    for number, channel in enumerate(instrument.channels):
        fixed = channel.nuisances.named(channel.nuisances.centre[None])
        gain, level, width = (
            drawn.get(instrument.name_of(factor, number), fixed.get(factor, np.ones(1)))
            for factor in ("gain", "noise_level", "beam_width")
        )
        angle = drawn.get(instrument.name_of("angle", number), fixed.get("angle", np.zeros(1)))
        signal = np.einsum("slff->sfl", turned_spectra(spectra, angle))
        transfer = gain[:, None, None] * channel.transfer * channel.beam_change(width)
        noise = floor + np.mean(level**2) * (mean_noise(instrument, channel) - floor)
        theory.append(np.mean(signal * transfer**2, axis=0) + noise)
    return np.concatenate(theory)


def _mean_power(maps: Array, instrument: Instrument, lmax: int) -> Array:
    is_exact = instrument.mask.all() and instrument.nside <= LARGEST_EXACT_NSIDE
    spectra = auto_spectra(analyse(maps, lmax)) if is_exact else pseudo_spectra(maps, lmax)
    power: Array = spectra.mean(axis=0) / instrument.mask.mean()
    return power
