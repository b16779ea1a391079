"""What a network may know of an experiment before it learns: how to weight the maps."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.skies import HasSpectra

PRIOR_DRAWS = 512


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
