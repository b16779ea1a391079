import healpy as hp
import numpy as np
import pytest
import torch
from hypothesis import given, strategies

from cmbforge.simulations import gaussian_maps
from cmbforge.simulations.channel_spectra import band_edges
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.sphere.masks import galactic_mask
from cmbforge.training import build_network

NSIDE, LMAX, CELLS = 16, 47, 3072
COLOUR = np.array([0.3, 1.0, 4.0, 12.0])
BEAMS = np.array([hp.gauss_beam(np.radians(fwhm), LMAX, pol=True)[:, 1] for fwhm in (3, 1, 2, 1)])
MASK = galactic_mask(NSIDE, 20)
EE, BB, DUST, SIGMA = 1e-2, 1e-3, 1e-1, 0.1
NOISE = SIGMA**2 * 4 * np.pi / CELLS


def observe(count, rng, splits=1, level=1.0, dust=DUST, bb=BB):
    """A flat CMB and a rigid foreground through four beams, `(sample, row, cell)`."""
    flat = np.ones((count, LMAX + 1))
    seeds = rng.integers(2**30, size=2)

    def seen(beam, ee, bb, seed):
        own = np.random.default_rng(seed)
        return gaussian_maps(NSIDE, ee=ee * flat * beam**2, bb=bb * flat * beam**2, rng=own)

    channels = [
        seen(beam, EE, bb, seeds[0]) + colour * seen(beam, dust, dust, seeds[1])
        for beam, colour in zip(BEAMS, COLOUR, strict=True)
    ]
    maps = np.concatenate(channels * splits, axis=1)
    maps = maps + level * SIGMA * splits**0.5 * rng.standard_normal(maps.shape)
    return torch.as_tensor(maps * MASK, dtype=torch.float32)


def adapted(rng, splits=1, **options):
    transfers = np.tile(BEAMS.repeat(2, axis=0), (splits, 1))
    spectra = np.tile([[EE], [BB]], (4 * splits, 1)) * transfers**2
    survey = Survey(MASK, splits * SIGMA**2, spectra[None], transfers=transfers)
    sizes = {"nside": NSIDE, "channels": 8 * splits, "outputs": 2, "fields": "QU"}
    network = build_network("cleaning", **sizes, splits=splits, uncertain_noise=True, **options)
    network.adapt(survey, observe(16, rng, splits))
    return network


def signal(network, maps):
    """The cleaned B power less its nominal noise, over the upper bands."""
    found = network.channel_factors(network.fixed(maps))
    return (found.cleaned - found.noise)[:, 1, -5:-1].mean()


@pytest.fixture(scope="module")
def network():
    return adapted(np.random.default_rng(0), steps=14)


@pytest.mark.parametrize("bb", [BB, 3 * BB])
def test_the_cleaned_b_is_the_cmbs_behind_a_foreground_a_hundred_times_as_bright(network, rng, bb):
    assert signal(network, observe(16, rng, bb=bb)) == pytest.approx(bb, rel=0.12)


def test_the_noise_in_the_cleaned_map_is_that_of_the_best_combination(network, rng):
    found = network.channel_factors(network.fixed(observe(16, rng, dust=1e-12, bb=1e-12)))
    ell = found.edges[-4:-2].mean().astype(int)
    best = NOISE / np.sum(BEAMS[:, ell] ** 2)
    assert found.noise[:, 1, -3].mean() == pytest.approx(best, rel=0.3)


def test_with_splits_louder_noise_adds_no_power_and_is_measured(network):
    split = adapted(np.random.default_rng(0), splits=2, steps=14)

    def change(own, splits):
        loud, quiet = (
            observe(8, np.random.default_rng(1), splits, own, bb=NOISE) for own in (1.4, 1)
        )
        return signal(own, loud) - signal(own, quiet)

    assert abs(change(split, 2)) < 0.3 * change(network, 1)
    summaries = split.fixed(observe(8, np.random.default_rng(1), 2, level=1.5))
    levels = split.channel_factors(summaries).noise_levels.mean(axis=0)
    np.testing.assert_allclose(np.exp(levels), 1.5**2, rtol=0.15)


def test_splits_need_a_range_of_noise_to_learn_from():
    with pytest.raises(InputError, match="noise_level"):
        build_network("cleaning", nside=4, channels=8, outputs=1, fields="QU", splits=2)


def test_every_weight_learns(network, rng):
    network(observe(4, rng)).square().sum().backward()
    assert all(own.grad.isfinite().all() and own.grad.any() for own in network.parameters())


@pytest.mark.parametrize(("fields", "channels"), [("T", 1), ("T", 3), ("QU", 2), ("TQU", 6)])
def test_it_takes_any_fields_and_a_survey_that_states_nothing(fields, channels):
    maps = torch.randn(12, channels, 192, generator=torch.Generator().manual_seed(0))
    network = build_network("cleaning", nside=4, channels=channels, outputs=3, fields=fields)
    network.adapt(Survey(np.ones(192, bool)), maps)
    assert network(maps).shape == (12, 3) and network(maps).isfinite().all()


def test_the_weighting_is_no_larger_for_fifteen_channels_than_for_two():
    def size(channels):
        network = build_network("cleaning", nside=8, channels=2 * channels, outputs=1, fields="QU")
        survey = Survey(galactic_mask(8, 20), 1.0, np.ones((1, 2 * channels, 24)))
        network.adapt(survey, torch.randn(8, 2 * channels, 768))
        return sum(own.numel() for own in network.weighting.filter.state_dict().values())

    assert size(15) == size(2)


@given(strategies.integers(0, 200), strategies.integers(2, 600))
def test_bands_tile_the_multipoles(lmin, more):
    edges = band_edges(lmin, lmin + more)
    assert (edges[0], edges[-1]) == (max(lmin, 2), lmin + more + 1)
    assert np.diff(edges).min() >= 1 and len(edges) < 30
