"""From masked, noisy maps to harmonic coefficients `(batch, weighting, channel × field, mode)`."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, Fields, cell_count
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.least_squares import refine
from cmbforge.training.layers.transform import SphericalTransform
from cmbforge.training.networks.harmonic.typical import differ_widely, typical_spectra

JACOBI_STEPS = 2
SECONDS_PER_VALUE = 3e-8
SEVERAL_WEIGHTINGS = 4


class Weighting(nn.Module, ABC):
    """A linear map from `(batch, channel × field, cell)` to weighted harmonic coefficients."""

    cell_weights: Tensor
    is_exact: bool
    """Whether it gives a whole sky's coefficients free of aliasing, which is uneven."""
    smallest_batch = 1
    """On fewer maps at a time it is much slower."""

    def __init__(self, nside: int, lmax: int, fields: Fields, channels: int) -> None:
        super().__init__()
        self.nside, self.lmax, self.fields, self.channels = nside, lmax, fields, channels
        shape = (channels * len(fields), cell_count(nside))
        self.register_buffer("cell_weights", torch.ones(shape))

    @abstractmethod
    def adapt(self, survey: Survey, maps: Tensor, weightings: int | None) -> None:
        """Set it up for a survey and a sample of its maps. `weightings` may be left to it."""

    def plan(self, survey: Survey, weightings: int | None) -> tuple[int, float]:
        """How many weightings `adapt` will make, and roughly their core-seconds for a map."""
        count = weightings or 1
        if survey.spectra is not None:
            count = len(self.typical(survey, survey.spectra, weightings))
        return count, count * self._seconds(survey)

    def _seconds(self, survey: Survey) -> float:
        return SECONDS_PER_VALUE * self.cell_weights.numel()

    def typical(self, survey: Survey, spectra: Array, weightings: int | None) -> Array:
        """Of the prior's `spectra`, those to weight by, `(weighting, channel × field, ℓ)`.

        By default there is one, or several on an uneven sky if the spectra differ widely.
        """
        several = not survey.is_even and differ_widely(spectra)
        return typical_spectra(spectra, weightings or (self._affordable(survey) if several else 1))

    def _affordable(self, survey: Survey) -> int:
        return SEVERAL_WEIGHTINGS

    def unexplained_power(self, maps: Tensor, weighted: Tensor) -> Tensor:
        """The weighted mean square that the first weighting leaves, `(batch, channel × field)`."""
        explained = self._synthesise(self._by_channel(weighted[:, 0])).view_as(maps)
        return (self.cell_weights * (self._as_fitted(maps) - explained).square()).mean(-1)

    @abstractmethod
    def _synthesise(self, coefficients: Tensor) -> Tensor: ...

    def _as_fitted(self, maps: Tensor) -> Tensor:
        return maps

    def _by_channel(self, maps: Tensor) -> Tensor:
        """Channels as further samples, which is how the transform takes them."""
        return maps.reshape(-1, len(self.fields), maps.shape[-1])


class TabledWeighting(Weighting):
    """One that holds the transform of the whole sphere."""

    def __init__(self, nside: int, lmax: int, fields: Fields, channels: int) -> None:
        super().__init__(nside, lmax, fields, channels)
        self.transform = SphericalTransform(nside, lmax, len(fields))

    def _synthesise(self, coefficients: Tensor) -> Tensor:
        return self.transform.synthesise(coefficients)

    def _least_squares(self, maps: Tensor) -> Tensor:
        """Full-sky coefficients, refined as HEALPix does since its quadrature is not exact."""
        separate = self._by_channel(maps)
        to_maps, to_modes = self.transform.synthesise, self.transform.adjoint
        coefficients: Tensor = refine(to_modes(separate), separate, to_maps, to_modes, JACOBI_STEPS)
        return coefficients.reshape(*maps.shape[:2], -1)
