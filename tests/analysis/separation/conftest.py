"""A small sky in six channels, behind the Galaxy."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest

from cmbforge.simulations.bands import Band
from cmbforge.simulations.galaxy.stochastic import Galaxy
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.sphere.masks import galactic_mask

CHANNELS = {30: 6.0, 50: 3.0, 90: 1.0, 150: 1.0, 220: 2.0, 353: 10.0}  # GHz: µK in a cell


@pytest.fixture(scope="session")
def behind_galaxy(experiment):
    def build(fields="QU", cut=20, bounds=None, sky=None, **fixed):
        mask, bounds = galactic_mask(8, cut), bounds or {"b": (0.3, 2)}
        simulator = experiment(
            fields, nside=8, lmax=16, mask=mask, sigmas=CHANNELS.values(), bounds=bounds, sky=sky
        )
        beams = [np.tile(hp.gauss_beam(3 / ghz, 16), (len(fields), 1)) for ghz in CHANNELS]
        channels = [
            replace(channel, transfer=beam, band=Band.narrow(ghz))
            for channel, beam, ghz in zip(
                simulator.instrument.channels, beams, CHANNELS, strict=True
            )
        ]
        galaxy = Galaxy(fields, mask)
        galaxy.nuisances |= Priors({name: (at, at + 1e-12) for name, at in fixed.items()})
        instrument = replace(simulator.instrument, channels=tuple(channels), foregrounds=(galaxy,))
        return replace(simulator, instrument=instrument)

    return build
