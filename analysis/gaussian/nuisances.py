"""An instrument's nuisances, as the likelihoods and the bounds see them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtr

from cmbforge.simulations.beams import Beams
from cmbforge.simulations.conventions import Array, Split
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.instrument.observing import Channel, Factor, Instrument
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.simulator import Simulator

FACTORS: dict[Factor, str] = {
    "gain": "the gains",
    "beam_width": "the beam widths",
    "noise_level": "the noise levels",
}
NEAR_NORMAL = 0.06  # the gap between cumulative distributions. A uniform prior has 0.057


@dataclass(frozen=True)
class ScaledNoise(Noise):
    """Another noise, at `level` times its rms."""

    noise: Noise
    level: float

    def draw(self, split: Split, samples: Array, *, rng: np.random.Generator) -> Array:
        """As `Noise.draw`."""
        return self.level * self.noise.draw(split, samples, rng=rng)

    def covariance(self, mask: Array) -> Array | None:
        """As `Noise.covariance`."""
        covariance = self.noise.covariance(mask)
        return None if covariance is None else self.level**2 * covariance

    @property
    def gives_covariance(self) -> bool:
        """As `Noise.gives_covariance`."""
        return self.noise.gives_covariance

    def sketch(self) -> tuple[Array | float, Array | float]:
        """As `Noise.sketch`."""
        white, coloured = self.noise.sketch()
        return self.level**2 * white, self.level**2 * coloured

    @property
    def isotropic(self) -> bool:
        """As `Noise.isotropic`."""
        return self.noise.isotropic

    @property
    def least_variance(self) -> float:
        """As `Noise.least_variance`."""
        return self.level**2 * self.noise.least_variance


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
    """
    if not any(channel.nuisances for channel in instrument.channels):
        return instrument
    channels, gains, changes = [], [], []
    for channel in instrument.channels:
        priors = channel.nuisances.items()
        own = {name: float(p.quantile(np.array(shares.get(name, 0.5)))) for name, p in priors}
        width, level = own.get("beam_width", 1), own.get("noise_level", 1)
        change = channel.beam_change(np.array(width))
        gains.append(own.get("gain", 1))
        changes.append(None if width == 1 else change[None])
        noise = tuple(each if level == 1 else ScaledNoise(each, level) for each in channel.noise)
        channels.append(Channel(gains[-1] * change * channel.transfer, noise))
    beams = Beams(instrument.nside, 1, [c.transfer for c in instrument.channels], changes)
    by_row = np.repeat(gains, len(instrument.fields))[:, None]
    foregrounds = [
        Template(by_row * beams.widen(template)[0], foreground.nuisances["amplitude"])
        for template, foreground in zip(instrument.templates, instrument.foregrounds, strict=True)
    ]
    return replace(instrument, channels=tuple(channels), foregrounds=tuple(foregrounds))


def at_best(instrument: Instrument) -> Instrument:
    """With the highest gains, the narrowest beams and the least noise that the priors allow."""
    return at_centre(instrument, {"gain": 1, "beam_width": 0, "noise_level": 0})


def silent(instrument: Instrument) -> Instrument:
    """Without the noise that a noise level multiplies. The regularising noise stays."""
    return replace(instrument, channels=tuple(replace(c, noise=()) for c in instrument.channels))


def has_rigid_foregrounds(instrument: Instrument) -> bool:
    """Whether each foreground, if there is any, is one pattern times an amplitude."""
    foregrounds = instrument.foregrounds
    return all(f.template is not None and f.nuisances.names == ["amplitude"] for f in foregrounds)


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
