"""An instrument's nuisances, as the likelihoods and the bounds see them."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.special import ndtr

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.galaxy import Foreground
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.instrument.observing import Channel, Factor, Instrument
from cmbforge.simulations.noise.scaled import ScaledNoise
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.simulator import Simulator

FACTORS: dict[Factor, str] = {
    "gain": "the gains",
    "beam_width": "the beam widths",
    "angle": "the polarisation angles",
    "band_shift": "the shifts of the bands",
    "noise_level": "the noise levels",
}
NEAR_NORMAL = 0.06  # the gap between cumulative distributions. A uniform prior has 0.057


def varying(priors: Priors) -> Priors:
    """Those that are not fixed at one value."""
    return Priors({name: prior for name, prior in priors.items() if np.ptp(prior.bounds) > 0})


def uncertain_factors(instrument: Instrument) -> list[Factor]:
    """The kinds of factor that vary in some channel."""
    return [f for f in FACTORS if any(f in varying(c.nuisances) for c in instrument.channels)]


def nuisance_titles(simulator: Simulator) -> list[str]:
    """All that is marginalised over, in words."""
    instrument = simulator.instrument
    foregrounds = ["the foregrounds"] * bool(instrument.foregrounds)
    factors = [FACTORS[factor] for factor in uncertain_factors(instrument)]
    return [*varying(simulator.sky_nuisances), *foregrounds, *factors]


def at_centre(instrument: Instrument, shares: Mapping[str, float] = {}) -> Instrument:
    """The instrument with no uncertain factor: each is moved into the beams, the noise and the
    templates at its median, or with the share of its prior below it that `shares` gives.

    The angles become 0, since a turn that is known takes no information from a map.
    """
    if not any(channel.nuisances for channel in instrument.channels):
        return instrument
    values = [
        {
            name: float(p.quantile(np.array(shares.get(name, 0.5))))
            for name, p in c.nuisances.items()
        }
        for c in instrument.channels
    ]
    channels = []
    for channel, own in zip(instrument.channels, values, strict=True):
        change = channel.beam_change(np.array(own.get("beam_width", 1)))
        level, band = own.get("noise_level", 1), channel.band
        if band and "band_shift" in own:
            band = band.shifted(np.array(own["band_shift"]))
        noise = tuple(each if level == 1 else ScaledNoise(each, level) for each in channel.noise)
        transfer = own.get("gain", 1) * change * channel.transfer
        channels.append(Channel(transfer, noise, band=band))

    values = values[: len(instrument.first_split)]

    def each_band(factor: Factor) -> list[Array | None]:
        return [np.array([own[factor]]) if factor in own else None for own in values]

    beams = instrument.beams(1, each_band("beam_width"), each_band("band_shift"))
    gains = np.repeat([own.get("gain", 1) for own in values], len(instrument.fields))[:, None]

    def as_seen(rigid: Foreground) -> Template:
        (maps,) = rigid.draw({"amplitude": np.ones(1)}, beams, rng=np.random.default_rng(0))
        return Template(gains * maps, rigid.nuisances["amplitude"])

    foregrounds = tuple(as_seen(f) if _is_rigid(f) else f for f in instrument.foregrounds)
    return replace(instrument, channels=tuple(channels), foregrounds=foregrounds)


def at_best(instrument: Instrument) -> Instrument:
    """With the highest gains, the narrowest beams and the least noise that the priors allow."""
    return at_centre(instrument, {"gain": 1, "beam_width": 0, "noise_level": 0})


def silent(instrument: Instrument) -> Instrument:
    """Without the noise that a noise level multiplies. The regularising noise stays."""
    return replace(instrument, channels=tuple(replace(c, noise=()) for c in instrument.channels))


def has_rigid_foregrounds(instrument: Instrument) -> bool:
    """Whether each foreground, if there is any, is one pattern times an amplitude."""
    return all(map(_is_rigid, instrument.foregrounds))


def _is_rigid(foreground: Foreground) -> bool:
    return foreground.template is not None and foreground.nuisances.names == ["amplitude"]


def has_gaussian_noise(instrument: Instrument) -> bool:
    """Whether every noise gives its covariance."""
    return all(noise.gives_covariance for channel in instrument.channels for noise in channel.noise)


def templates(instrument: Instrument) -> tuple[Array, Array]:
    """The mean of all foregrounds, `(channel × field, cell)`, and what one σ of each one's
    amplitude adds, `(foreground, channel × field, cell)`. Both are masked and cleaned as maps are.

    Each amplitude's prior is thereby taken as the normal one with its mean and variance.
    """
    shape = (len(instrument.channels) * len(instrument.fields), instrument.mask.size)
    maps = np.array(instrument.templates, np.float64).reshape(-1, *shape)
    priors = [foreground.nuisances["amplitude"] for foreground in instrument.foregrounds]
    mean, sigma = np.reshape([(prior.mean, prior.sigma) for prior in priors], (-1, 2)).T
    if instrument.foregrounds:
        instrument.preparation.project(maps)
    return np.tensordot(mean, maps, 1), maps * sigma[:, None, None]


def skewed_amplitudes(instrument: Instrument) -> bool:
    """Whether a template's prior is further from a normal one than a uniform prior is."""
    shares = np.linspace(0.005, 0.995, 100)
    return any(
        np.abs(ndtr((prior.quantile(shares) - prior.mean) / prior.sigma) - shares).max()
        > NEAR_NORMAL
        for foreground in instrument.foregrounds
        for prior in varying(foreground.nuisances).values()
    )
