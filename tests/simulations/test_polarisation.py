"""Birefringence and the channels' angles, against healpy and Minami & Komatsu's formulae."""

from dataclasses import replace

import healpy as hp
import numpy as np
import pytest

from cmbforge.simulations.components import Components
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.instrument.symmetries import shared_symmetries
from cmbforge.simulations.noise.white import WhiteNoise
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.simulator import Simulator
from cmbforge.simulations.skies.cmb import BirefringentSky, CmbSky

LMAX, CELLS = 12, 768
TT, EE, BB, TE = 4, 2, 0.3, 1.5
THEORY = np.multiply.outer(np.arange(LMAX + 1) > 1, [[TT, TE, 0], [TE, EE, 0], [0, 0, BB]])
PLAIN = Instrument((Channel(np.ones((3, LMAX + 1))),), Preparation("TQU", np.ones(CELLS, bool)))
ONE = Priors({"amplitude": (1, 1)})


def turned_in_pixels(maps, degrees):
    turned = (maps[:, 1] + 1j * maps[:, 2]) * np.exp(2j * np.radians(degrees))
    return np.stack([maps[:, 0], turned.real, turned.imag], axis=1)


def minami_and_komatsu(degrees):
    """In healpy's order: TT, EE, BB, TE, EB, TB."""
    cos, sin = np.cos(2 * np.radians(degrees)), np.sin(2 * np.radians(degrees))
    ee, bb = EE * cos**2 + BB * sin**2, EE * sin**2 + BB * cos**2
    return [TT, ee, bb, TE * cos, (EE - BB) * np.sin(4 * np.radians(degrees)) / 2, TE * sin]


def test_birefringence_gives_the_closed_forms():
    spectra = BirefringentSky("TQU", THEORY).spectra({"birefringence": np.array([-3.0, 20])})
    for each, degrees in zip(spectra[:, 5], [-3, 20], strict=True):
        distinct = each[[0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]]
        np.testing.assert_allclose(distinct, minami_and_komatsu(degrees))
        np.testing.assert_allclose(each, each.T)


def test_birefringent_maps_have_the_spectra_of_maps_that_are_turned_in_pixels():
    sky, priors = BirefringentSky("TQU", THEORY), Priors({"birefringence": (15, 15)})
    ours = Simulator(priors, sky, PLAIN).simulate(1, "test", range(100)).maps
    plain = Simulator(ONE, CmbSky("TQU", THEORY), PLAIN).simulate(2, "test", range(100)).maps
    for maps in (ours, turned_in_pixels(plain, 15)):
        spectra = [hp.anafast(hp.reorder(each, n2r=True), lmax=LMAX) for each in maps]
        mean = np.average(np.mean(spectra, axis=0)[:, 2:], 1, np.arange(5, 2 * LMAX + 2, 2))
        np.testing.assert_allclose(mean, minami_and_komatsu(15), rtol=0.03, atol=0.02)


def test_each_channels_angle_turns_its_sky_and_foregrounds_but_not_its_noise(rng):
    dust = Template(rng.standard_normal((6, CELLS), np.float32), (1, 1))
    quiet = replace(PLAIN, channels=PLAIN.channels * 2, foregrounds=(dust,))
    channel = replace(PLAIN.channels[0], noise=(WhiteNoise(np.tile([[0], [1], [0]], CELLS)),))
    turned = replace(quiet, channels=(channel, channel)).doubting(angle=(-30, 30))
    before, after = (
        Simulator(ONE, CmbSky("TQU", THEORY), each).simulate(1, "test", range(3))
        for each in (quiet, turned)
    )
    assert turned.nuisances.names == ["angle_0", "angle_1"]
    for rows, angles in zip([slice(3), slice(3, 6)], after.nuisances.T, strict=True):
        noise = after.maps[:, rows] - turned_in_pixels(before.maps[:, rows], angles[:, None])
        np.testing.assert_allclose(noise.std(axis=(0, 2)), [0, 1, 0], rtol=0.05, atol=1e-5)


@pytest.mark.parametrize(
    ("sky", "priors", "reflections"),
    [(CmbSky, {}, 8), (BirefringentSky, {}, 0), (CmbSky, {"angle": (-1, 1)}, 0)],
)
def test_no_turned_sky_is_mirrored(sky, priors, reflections):
    symmetries = shared_symmetries(PLAIN.doubting(**priors), sky("TQU", THEORY))
    assert len(symmetries) == 8 + reflections
    assert sum(symmetry.reflects for symmetry in symmetries) == reflections


@pytest.mark.parametrize("prior", [(-1, 1), (0, 2)])
def test_birefringence_is_no_component_to_mix(prior):
    simulator = Simulator(Priors({"birefringence": prior}), BirefringentSky("TQU", THEORY), PLAIN)
    assert Components.of(simulator, Survey.of(PLAIN, simulator.priors, simulator.sky)) is None
