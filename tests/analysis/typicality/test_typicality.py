"""The checks for strange maps, through a plain transform as their weighting."""

import healpy as hp
import numpy as np
import pytest

from cmbforge.analysis.typicality import Typicality
from cmbforge.simulations import gaussian_maps
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.samples import Samples
from cmbforge.simulations.sphere.masks import galactic_mask
from cmbforge.simulations.sphere.transform import adjoint

NSIDE = 8
X, Y, Z = hp.pix2vec(NSIDE, np.arange(12 * NSIDE**2), nest=True)
MASK = galactic_mask(NSIDE, 10)
EE = 1 / (1 + np.arange(24.0))
DUST = 100 * np.exp(-3 * np.abs(Z)) * np.array([1 + X, Y * X])


def weigh(maps):
    return adjoint(maps.reshape(-1, 2, MASK.size), 23).reshape(*maps.shape[:2], -1)


class Survey:
    """E modes of an uncertain amplitude, in some channels with white noise, behind rigid dust."""

    def __init__(self, noise, colours=None, count=6000, seed=0):
        self.noise, self.colours = np.array(noise), colours
        rng = np.random.default_rng(seed)
        maps, amplitudes = self.skies(count, rng)
        few, third = count // 6, count // 3
        templates = None if colours is None else self.dust(colours).reshape(1, -1, MASK.size) * MASK
        fitted = Typicality.fit(
            Samples(maps[:few], amplitudes[:few], np.arange(few)),
            np.array_split(maps[:third], 4),
            np.array_split(maps[third:], 8),
            Preparation("QU", MASK),
            ["amplitude"],
            weigh,
            templates,
        )
        self.typicality = Typicality.from_arrays("QU", ["amplitude"], fitted.arrays())

    def dust(self, colours):
        return np.reshape(colours, (len(self.noise), 1, -1)) * DUST

    def skies(self, count, rng, *, amplitude=None, noise=1, colours=None, bb=0):
        amplitudes = amplitude or rng.uniform(0.5, 1.5, (count, 1))
        ee = np.broadcast_to(amplitudes * EE, (count, len(EE)))
        maps = gaussian_maps(NSIDE, ee=ee, bb=bb * ee, rng=rng)[:, None]
        white = rng.standard_normal((count, len(self.noise), 2, MASK.size), np.float32)
        maps = maps + noise * self.noise[:, None, None] * white
        if self.colours is not None:
            dust = self.dust(self.colours if colours is None else colours)
            maps += rng.uniform(0.5, 1.5, (count, 1, 1, 1)) * dust
        return (maps * MASK).reshape(count, -1, MASK.size).astype(np.float32), amplitudes

    def objections(self, maps):
        maps = maps.astype(np.float32)
        return self.typicality.objections(maps, weigh(maps))


@pytest.fixture(scope="module")
def noisy():
    return Survey([1.5])


@pytest.fixture(scope="module")
def dusty():
    return Survey([0.05, 0.05, 0.05], [0.1, 0.3, 1])


def share(objections, words=""):
    return np.mean([found is not None and words in found for found in objections])


@pytest.mark.parametrize("survey", ["noisy", "dusty"])
def test_about_one_good_map_in_a_thousand_is_refused(survey, rng, request):
    survey = request.getfixturevalue(survey)
    assert 0 < share(survey.objections(survey.skies(6000, rng)[0])) < 3e-3


def test_a_few_dozen_training_maps_put_no_good_map_beyond_the_prior(rng):
    for seed in range(8):
        survey = Survey([1.5], count=24, seed=seed)
        assert share(survey.objections(survey.skies(100, rng)[0]), "the prior") == 0


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda maps: 1000 * maps, "on all scales (is the unit right"),
        (lambda maps: maps / 1000, "on all scales (is the unit right"),
        (lambda maps: 0 * maps, "zero"),
        (lambda maps: maps * np.where(np.abs(Z) < 0.3, 0.5, 1), "tapered"),
        (lambda maps: maps * np.where(Y + Z > 1.1, 0.4, 1), "of (l, b) = "),
        (lambda maps: maps * [[1.15], [0.87]], "power in Q, against that in U"),
    ],
)
def test_a_strange_map_is_told_how_it_differs(noisy, rng, spoil, words):
    objections = noisy.objections(spoil(noisy.skies(100, rng)[0]))
    assert share(objections) >= 0.95 and share(objections, words) > 0.5


@pytest.mark.parametrize("mix_up", [lambda maps: maps * [[1], [-1]], lambda maps: maps[:, ::-1]])
def test_mixed_up_polarisation_is_refused_where_noise_hides_it(noisy, rng, mix_up):
    assert share(noisy.objections(mix_up(noisy.skies(200, rng, amplitude=0.5)[0]))) > 0.95


def test_a_taper_of_t_alone_or_of_polarisation_alone_is_refused(rng):
    def weigh(maps):
        return adjoint(maps, 23)

    def skies(count):
        return (rng.standard_normal((count, 3, MASK.size)) * MASK).astype(np.float32)

    maps = skies(3000)
    examples = Samples(maps[:500], rng.random((500, 1)), np.arange(500))
    typicality = Typicality.fit(
        examples, [maps[:1000]], [maps[1000:]], Preparation("TQU", MASK), ["x"], weigh
    )
    for field, words in [(slice(1), "its T power within"), (slice(1, 3), "its polarised power")]:
        maps = skies(100)
        maps[:, field] *= np.where(Y + Z > 1.0, 0.4, 1)
        objections = typicality.objections(maps, weigh(maps))
        assert share(objections) > 0.9 and share(objections, words) > 0.5


def test_a_noise_level_that_is_a_little_off_is_refused(noisy, rng):
    assert share(noisy.objections(noisy.skies(200, rng, noise=1.3)[0])) > 0.9


def test_a_sky_far_beyond_the_prior_is_refused_and_one_at_its_edge_is_not(dusty, rng):
    beyond, edge = (dusty.objections(dusty.skies(200, rng, amplitude=a)[0]) for a in (2.1, 1.5))
    assert share(beyond) > 0.95 and share(edge) < 0.05
    assert share(beyond, "amplitude would lie well above the prior") > 0.3


def test_dust_of_another_colour_is_refused(dusty, rng):
    maps, _ = dusty.skies(50, rng, colours=[0.1, 0.305, 1])
    objections = dusty.objections(maps)
    assert share(objections, "foreground 1 is") == 1
    assert share(objections, "brighter in channel 2") > 0.4


def test_dust_whose_colour_varies_over_the_sky_is_refused(dusty, rng):
    ripple = 1 + 0.03 * np.sin(9 * X) * np.cos(7 * Y)
    maps, _ = dusty.skies(50, rng, colours=[0.1 * ripple**2, 0.3 * ripple, 1 + 0 * ripple])
    assert share(dusty.objections(maps)) == 1
