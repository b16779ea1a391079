"""What an estimator may know of an experiment before it sees a map: how to weight one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array, Fields, nside_of
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.skies import HasSpectra
from cmbforge.simulations.weighting.system import depth_of
from cmbforge.simulations.weighting.wiener import WienerFilter

PRIOR_DRAWS = 512
WHITE_FLOOR = 3e-6  # of the maps' variance; below it single precision rounds the signal away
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
        )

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
        # E and B share the noise of Q and U, so their floor is that of both.
        for each in (aliased, total) if fields != "T" else ():
            polarisation = each.reshape(-1, len(fields))[:, -2:]
            polarisation[:] = polarisation.mean(axis=1, keepdims=True)
        floor = aliased + WHITE_FLOOR * np.where(total > 0, total, 1)
        weights = self.mask / (self.variance + floor[:, None])

        spectra = self.with_free_dipole(spectra[:, :resolved], fields)
        heard = np.flatnonzero((spectra.T * depth_of(weights) > INAUDIBLE).any(axis=1))
        spectra = spectra[:, : max(heard.max(initial=2), lmax or resolved) + 1]
        return WienerFilter(fields, weights, spectra.T[..., None] * np.eye(len(spectra)), steps)

    def with_free_dipole(self, spectra: Array, fields: Fields) -> Array:
        """`(..., channel × field, ℓ)`, with such power in a removed dipole that it is ignored."""
        spectra = spectra.copy()
        if self.dipole_removed and "T" in fields:
            temperature = spectra[..., :: len(fields), :]
            temperature[..., :2] = 100 * temperature.max()
        return spectra
