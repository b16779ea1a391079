"""What an estimator may know of an experiment before it sees a map: how to weight one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array, Fields, nside_of
from cmbforge.simulations.harmonics import auto_spectra
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.skies import HasSpectra
from cmbforge.simulations.sphere.pseudo_spectra import pseudo_spectra
from cmbforge.simulations.weighting.system import depth_of
from cmbforge.simulations.weighting.wiener import WienerFilter

PRIOR_DRAWS = 512
MEASURED_MAPS, MEASURING_ROUNDS = 32, 2
WHITE_FLOOR = 3e-6  # of the maps' variance; below it single precision rounds the signal away
NOISE_OF_CLEANING = 2.0  # the variance of a cleaned map over that of the deepest channel, roughly
FAINTEST_BEAM = 1e-4  # a channel fades out where it has less of the signal
INAUDIBLE = 0.03  # of the noise's power: a fainter signal leaks into no other multipole


@dataclass(frozen=True)
class Survey:
    """The mask `(cell,)`, true where the sky is seen, and what is known of the power, in µK²."""

    mask: Array
    variance: Array | float = 0.0
    """Of the white noise, `(channel × field, cell)`."""
    spectra: Array | None = None
    """The rest of the maps' power, for skies drawn from the prior: `(draw, channel × field, ℓ)`.

    Without it a network measures the power of the training maps.
    """
    templates: Array | None = None
    """Contaminants of known shape and unknown amplitude, `(template, channel × field, cell)`."""
    dipole_removed: bool = False
    even_noise: bool = True
    transfers: Array | None = None
    """Each channel's beam, `(channel × field, ℓ)`."""
    coloured_noise: Array | None = None
    """The part of `spectra` that is noise, `(channel × field, ℓ)`."""

    @property
    def is_even(self) -> bool:
        """Whether the whole sky is seen, equally deeply everywhere."""
        return self.even_noise and bool(self.mask.all())

    @classmethod
    def of(cls, instrument: Instrument, priors: Priors, sky: object) -> Self:
        """`priors` are those of all the sky's parameters, its nuisances too."""
        sketches = [instrument.noise_sketch(channel) for channel in instrument.channels]
        variance, coloured = (np.concatenate(parts) for parts in zip(*sketches, strict=True))
        spectra = templates = None
        if isinstance(sky, HasSpectra):
            draws = priors.draw(PRIOR_DRAWS, rng=np.random.default_rng(0))
            power = np.einsum("nlff->nfl", sky.spectra(priors.named(draws)))
            seen = [power * channel.transfer**2 for channel in instrument.channels]
            spectra = np.concatenate(seen, axis=1) + coloured
        if instrument.templates:
            templates = np.stack(instrument.templates)
            instrument.preparation.project(templates)
        preparation = instrument.preparation
        return cls(
            preparation.mask,
            variance,
            spectra,
            templates,
            preparation.remove_dipole,
            instrument.even_noise,
            np.concatenate([channel.transfer for channel in instrument.channels]),
            coloured,
        )

    def noise_spectra(self, lmax: int) -> Array:
        """`coloured_noise` to that multipole, in a shape that broadcasts to all the rows."""
        known = np.zeros((1, 0)) if self.coloured_noise is None else self.coloured_noise
        return np.pad(known, [(0, 0), (0, lmax + 1)])[:, : lmax + 1]

    def deepest(self, fields: Fields) -> slice:
        """The rows of the channel with the least white noise on the kept sky."""
        noise = np.reshape(self.variance, (-1, len(fields), self.mask.size))[..., self.mask]
        channel = int(np.median(noise, axis=(1, 2)).argmin())
        return slice(channel * len(fields), (channel + 1) * len(fields))

    def shared(self, fields: Fields) -> Self:
        """That of one cleaned channel, whose filter can serve for every channel alike.

        Foregrounds cancel between the channels only if all of those pass through the same filter.
        It is the deepest channel's, with more noise for what the cleaning costs. `unbeaming` then
        gives them one beam.
        """
        rows = self.deepest(fields)
        variance = NOISE_OF_CLEANING * np.asarray(self.variance)[rows]
        spectra = None if self.spectra is None else self.spectra[:, rows]
        return type(self)(self.mask, variance, spectra, None, self.dipole_removed, self.even_noise)

    def unbeaming(self, fields: Fields) -> Array:
        """The factors that give every channel the beam of `shared`, `(channel × field, ℓ)`."""
        assert self.transfers is not None
        own = self.transfers.reshape(-1, len(fields), self.transfers.shape[-1])
        wanted = self.transfers[self.deepest(fields)]
        factors = wanted * own / (own**2 + (FAINTEST_BEAM * wanted) ** 2).clip(1e-300)
        return np.reshape(factors, self.transfers.shape)

    def filter(
        self,
        fields: Fields,
        spectra: Array | None = None,
        *,
        lmax: int | None = None,
        steps: int | None = None,
    ) -> WienerFilter:
        """The inverse-covariance weighting, which keeps the channels and the fields apart.

        Args:
            fields: Those of each channel.
            spectra: The power to weight by, `(channel × field, ℓ)`. By default the prior's mean.
            lmax: The highest multipole that will be read, by default all. The filter goes beyond
                it as far as the maps have signal.
            steps: As for `WienerFilter`.
        """
        if spectra is None:
            assert self.spectra is not None
            spectra = self.spectra.mean(axis=0)
        cell_variance = spectra * (2 * np.arange(spectra.shape[1]) + 1) / (4 * np.pi)
        resolved = 3 * nside_of(self.mask)
        aliased, total = cell_variance[:, resolved:].sum(axis=1), cell_variance.sum(axis=1)
        floor = _shared_by_q_and_u(aliased + WHITE_FLOOR * total, fields, np.mean)
        floor = np.where(floor > 0, floor, WHITE_FLOOR)
        weights = self.mask / (self.variance + floor[:, None])

        spectra = self.with_free_dipole(spectra[:, :resolved], fields, 1)
        heard = np.flatnonzero((spectra.T * depth_of(weights) > INAUDIBLE).any(axis=1))
        spectra = spectra[:, : int(heard.max(initial=lmax or resolved)) + 1]
        return WienerFilter(fields, weights, spectra.T[..., None] * np.eye(len(spectra)), steps)

    def measured(self, maps: Array, fields: Fields) -> Self:
        """With the spectra of some of its maps, `(sample, channel × field, cell)`.

        The mask spills power from E to B and from large scales to small ones, so they are measured
        again through the filter. Where no noise is stated, half of the faintest power is taken
        for noise.
        """
        maps, lmax, fsky = maps[:MEASURED_MAPS], 3 * nside_of(maps) - 1, self.mask.mean()
        by_channel = maps.reshape(len(maps), -1, len(fields), maps.shape[-1])
        total = pseudo_spectra(by_channel, lmax).mean(axis=0).reshape(-1, lmax + 1) / fsky
        survey = self._with_power(total, fields)
        for _ in range(0 if self.mask.all() else MEASURING_ROUNDS):
            wiener = survey.filter(fields)
            heard = wiener.covariance.diagonal(0, 1, 2).T * depth_of(wiener.weights)[:, None]
            passed = fsky * (heard / (1 + heard)) ** 2
            total = auto_spectra(wiener(maps)).mean(axis=0) / np.where(passed > 0, passed, 1)
            survey = self._with_power(total, fields)
        return survey

    def _with_power(self, total: Array, fields: Fields) -> Self:
        """`total` is the signal and the noise together, `(channel × field, ℓ)`."""
        variance, area = self.variance, 4 * np.pi / self.mask.size
        if not np.any(variance):
            faintest = _shared_by_q_and_u(total[:, 2:].min(axis=1), fields, np.min)
            variance = faintest[:, None] / area / 2
        by_cell = np.broadcast_to(variance, (len(total), self.mask.size))[:, self.mask]
        noise = area * np.median(by_cell, axis=1, keepdims=True)
        return replace(self, variance=variance, spectra=np.maximum(total - noise, total / 10)[None])

    def with_free_dipole(self, spectra: Array, fields: Fields, margin: float) -> Array:
        """`(..., channel × field, ℓ)`, with `margin` times the greatest power in a removed dipole.

        At 1 the filter follows whatever the removal leaves, and it converges sooner than at more.
        """
        spectra = spectra.copy()
        if self.dipole_removed and "T" in fields:
            temperature = spectra[..., :: len(fields), :]
            temperature[..., :2] = margin * temperature.max()
        return spectra


def _shared_by_q_and_u(values: Array, fields: Fields, reduce: Callable[..., Array]) -> Array:
    """From a number for each harmonic row to one for each row of the maps, `(channel × field,)`."""
    by_channel = values.reshape(-1, len(fields)).copy()
    if fields != "T":
        by_channel[:, -2:] = reduce(by_channel[:, -2:], axis=1, keepdims=True)
    return by_channel.ravel()
