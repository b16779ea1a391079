"""Which frequencies each channel of one split takes in, and which multipoles its filter keeps."""

import math
from functools import partial

import numpy as np

from cmbforge.platform.experiment.instrument import BandpassFile, ChannelSettings, TransferFile
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.bandpasses import read_bandpass
from cmbforge.platform.files.map_options import SAME_BAND, check_frequency
from cmbforge.platform.files.tables import read_transfer_function
from cmbforge.platform.parts.tables import Tables, keep
from cmbforge.simulations.bands import Band
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

_FREQUENCY_POWER = {"intensity": 2, "rayleigh-jeans": 0}
_ROOT = {"amplitude": 1, "power": 0.5}


def build_bands(experiment: Experiment, tables: Tables) -> list[Band | None]:
    """Each channel's, or None where it has no frequency. Bandpasses are added to `tables`."""

    def band(number: int, channel: ChannelSettings) -> Band | None:
        if channel.bandpass:
            read = partial(_quadrature, channel.bandpass, channel.frequency_ghz)
            return Band(*keep(tables, f"bandpasses/{number}", read))
        if channel.frequency_ghz is None:
            return None
        check_frequency(channel.frequency_ghz)
        return Band.narrow(channel.frequency_ghz)

    return [band(*each) for each in enumerate(experiment.instrument.first_split)]


def build_filters(experiment: Experiment, tables: Tables) -> Array:
    """The factor on the a_ℓm of temperature and of polarisation, `(channel, 2, lmax + 1)`."""
    channels, lmax = experiment.instrument.first_split, experiment.sky.band_limit
    filters = np.ones((len(channels), 2, lmax + 1))
    for number, channel in enumerate(channels):
        if file := channel.transfer_function:
            filters[number] = keep(tables, f"filters/{number}", partial(_amplitudes, file, lmax))
    return filters


def _quadrature(file: BandpassFile, named_ghz: float | None) -> Array:
    band = Band.of(*read_bandpass(file.path, file.columns), power=_FREQUENCY_POWER[file.kind])
    if named_ghz and not math.isclose(band.centre_ghz, named_ghz, rel_tol=SAME_BAND):
        raise InputError(
            f"{file.path} is a band at {band.centre_ghz:.4g} GHz, but its channel's frequency_ghz "
            f"is {named_ghz:g}: give that channel's own bandpass, or remove frequency_ghz."
        )
    return np.stack([band.frequencies_ghz, band.weights])


def _amplitudes(file: TransferFile, lmax: int) -> Array:
    return read_transfer_function(file.path, lmax, columns=file.columns) ** _ROOT[file.kind]
