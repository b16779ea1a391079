from dataclasses import dataclass

import numpy as np
import pytest

from cmbforge.simulations.components import Components
from cmbforge.simulations.harmonics import auto_spectra
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.least_squares import analyse
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies import GaussianSky

ELL = np.arange(9)


@dataclass
class Toy(GaussianSky):
    def spectra(self, parameters):
        amplitude, bump = (parameters[name][:, None] for name in ("amplitude", "bump"))
        tilt = parameters.get("tilt", np.zeros(1))[:, None]
        power = amplitude * ((1.0 + ELL) ** (tilt - 1) + bump * np.exp(-((ELL - 5) ** 2) / 4))
        return power[..., None, None]


def components_of(**more):
    channel = Channel(np.ones((1, len(ELL))), nuisances=Priors({"gain": (2, 2)}))
    instrument = Instrument((channel,), Preparation("T", np.ones(192, bool)))
    priors, nuisances = Priors({"amplitude": (0.5, 2), **more}), Priors({"bump": (0.1, 1)})
    simulator = Simulator(priors, Toy(), instrument, nuisances)
    survey = Survey.of(instrument, priors | nuisances, simulator.sky)
    return simulator, Components.of(simulator, survey)


def test_a_tilt_is_no_component():
    assert components_of(tilt=(-1, 1))[1] is None


def test_mixed_spectra_have_the_mean_and_the_scatter_of_fresh_skies(rng):
    simulator, components = components_of()
    drawn, _ = components.draw(simulator, 1, range(4000))
    modes = analyse(drawn.maps.reshape(-1, 1, 192), 8).reshape(4000, 3, -1)
    pairs = zip(*np.triu_indices(3), strict=True)
    products = [
        auto_spectra(modes[:, a] + modes[:, b] * (a != b))
        - (a != b) * (auto_spectra(modes[:, a]) + auto_spectra(modes[:, b]))
        for a, b in pairs
    ]
    stored = Samples(drawn.maps, drawn.parameters, drawn.sky, products=np.stack(products, axis=1))
    mixed = components.mix(stored, rng)
    assert not np.array_equal(mixed.parameters, drawn.parameters)

    points = [np.flatnonzero(components.parameters[:, 0] == a)[0] for a in mixed.parameters[:, 0]]
    values = {"amplitude": mixed.parameters[:, 0], "bump": components.nuisances[points, 0]}
    ratio = mixed.maps / (4 * simulator.sky.spectra(values)[..., 0, 0])
    assert ratio.mean(axis=0) == pytest.approx(1, abs=0.07)
    assert ratio.var(axis=0) == pytest.approx(2 / (2 * ELL + 1), rel=0.15)
