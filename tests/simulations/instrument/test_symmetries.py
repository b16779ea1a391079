import healpy as hp
import numpy as np
import pytest

from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.instrument.symmetries import augment, grid_symmetries, shared_symmetries
from cmbforge.simulations.noise.library import NoiseLibrary
from cmbforge.simulations.noise.white import WhiteNoise, scan_variance
from cmbforge.simulations.skies.images import ImageSky
from cmbforge.simulations.skies.peak import PeakSky
from cmbforge.simulations.sphere.masks import cap_mask, directions, galactic_mask

NSIDE, CELLS = 8, 768


def test_each_keeps_healpys_spectra_and_a_reflection_turns_those_odd_in_b(rng):
    def spectra(maps):
        return hp.anafast(hp.reorder(maps, n2r=True), lmax=12, iter=0)

    maps = rng.standard_normal((3, CELLS))
    symmetries = grid_symmetries(NSIDE, "TQU")

    assert len({symmetry.sources.tobytes() for symmetry in symmetries}) == 16
    assert sum(symmetry.reflects for symmetry in symmetries) == 8
    for symmetry in symmetries:
        odd = -1 if symmetry.reflects else 1
        signs = np.array([1, 1, 1, 1, odd, odd])[:, None]  # TT, EE, BB, TE, EB, TB
        np.testing.assert_allclose(spectra(symmetry(maps)), signs * spectra(maps), atol=1e-12)


def instrument(mask=None, noise=(), templates=()):
    mask = np.ones(CELLS, bool) if mask is None else mask
    foregrounds = tuple(Template(np.array(template), (0, 1)) for template in templates)
    return Instrument((Channel(np.ones((2, 9)), noise),), Preparation("QU", mask), foregrounds)


Z = directions(NSIDE)[2]


@pytest.mark.parametrize(
    ("settings", "count"),
    [
        ({"noise": (WhiteNoise(np.ones((2, CELLS))),)}, 16),
        ({"mask": galactic_mask(NSIDE, 20)}, 16),
        ({"mask": cap_mask(NSIDE, 0.2)}, 8),
        ({"mask": np.arange(CELLS) != 1}, 0),
        ({"noise": (WhiteNoise(np.tile(scan_variance(NSIDE, 4), (2, 1))),)}, 2),  # the antipode
        ({"noise": (NoiseLibrary(np.ones((3, 2, CELLS))),)}, 0),
        ({"templates": [[Z**2, 0 * Z]]}, 16),
        ({"templates": [[0 * Z, Z**2]]}, 8),  # U changes sign in a mirror
    ],
)
def test_only_what_the_instrument_shares_is_used(settings, count):
    assert len(shared_symmetries(instrument(**settings), PeakSky("QU", 8))) == count


def test_images_are_never_mirrored_and_an_unknown_sky_is_never_moved():
    for_images = shared_symmetries(instrument(), ImageSky)

    assert [symmetry.reflects for symmetry in for_images] == [False] * 8
    assert shared_symmetries(instrument(), object()) == []


def test_augmenting_moves_each_map_by_one_symmetry_in_every_channel(rng):
    symmetries = grid_symmetries(2, "QU")
    one = rng.standard_normal((2, 48))
    maps = np.tile(one, (32, 2, 1))
    augment(maps, symmetries)

    for number, moved in enumerate(maps):
        np.testing.assert_array_equal(moved, np.tile(symmetries[number % 16](one), (2, 1)))
