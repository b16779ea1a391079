"""The inverse-covariance weighting as a matrix, for low resolution."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cmbforge.simulations.conventions import Array, Fields, multipoles
from cmbforge.simulations.instrument.survey import WHITE_FLOOR, Survey
from cmbforge.simulations.sphere.coupling import mode_coupling
from cmbforge.training.layers.transform import SphericalTransform
from cmbforge.training.networks.harmonic.blocks import BlockMatrices
from cmbforge.training.networks.harmonic.second_order import mean_over_m
from cmbforge.training.networks.harmonic.weighting import TabledWeighting
from cmbforge.training.networks.harmonic.wiener_blocks import CoupledModes

MAX_COUPLED_MODES = 5000  # Q and U to ℓ = 47 fit
NOTABLE_NOISE = 10 * WHITE_FLOOR
# Of the maps' variance. On a noiseless patch, modes that the mask all but hides still tell of
# the parameters, and `WHITE_FLOOR` would drown them.
PRECISE_FLOOR = 1e-9
ENOUGH_WEIGHTINGS = 9


class DenseWeighting(TabledWeighting):
    """Inverse-covariance weighting of each channel, solved once and for all.

    With Y the synthesis, N the white noise and S a typical spectrum, the coefficients are
    (YᵀN⁻¹Y + S⁻¹)⁻¹ YᵀN⁻¹ d. This undoes the mask's mixing of multipoles, and of E with B, as far
    as the data allow. On a noiseless full sky it is the least-squares transform. Where the prior
    allows very different spectra, no one S suits them all, and each map is weighted with several.
    On a patch those share a first step, as `CoupledModes.factored` describes.
    """

    is_exact = True

    def __init__(self, nside: int, lmax: int, fields: Fields, channels: int) -> None:
        super().__init__(nside, lmax, fields, channels)
        self.precise_transform = SphericalTransform(nside, lmax, len(fields), np.float64)
        self.compress, self.solve = BlockMatrices(), BlockMatrices()
        self.register_load_state_dict_pre_hook(_in_one_step)  # type: ignore[no-untyped-call]

    def adapt(self, survey: Survey, maps: Tensor, weightings: int | None) -> None:
        """Solve for each typical spectrum, which `maps` give if the survey has none."""
        self._solve_for(survey, maps, weightings)
        # Noise that nobody stated would be blown up in the modes that the mask all but hides.
        if survey.spectra is None and not np.any(survey.variance) and not survey.mask.all():
            variance = self._white_level(maps[:256], survey.mask)
            if np.any(variance > NOTABLE_NOISE * _of_each_field(maps.square())):
                self._solve_for(replace(survey, variance=variance), maps, weightings)

    def _white_level(self, maps: Tensor, mask: Array) -> Array:
        """The variance of white noise that leaves as much unfitted as these maps do."""

        def unfitted(given: Tensor) -> Array:
            fitted = self.transform.synthesise(self._by_channel(self(given)[:, 0]))
            return _of_each_field((given - fitted.reshape(given.shape))[..., mask].square())

        noise = torch.randn(maps.shape, generator=torch.Generator().manual_seed(0))
        return np.asarray(unfitted(maps) / unfitted(noise))

    def _solve_for(self, survey: Survey, maps: Tensor, weightings: int | None) -> None:
        spectra = survey.spectra if survey.spectra is not None else self._measure(survey, maps)
        typical = self.typical(survey, _up_to(spectra, self.lmax), weightings)
        typical = survey.with_free_dipole(typical, self.fields, 100)
        in_two_steps = len(typical) > 1 and self._modes_per_cell(survey) > 1
        all_known = survey.spectra is not None and spectra.shape[-1] <= self.lmax + 1
        floor = PRECISE_FLOOR if in_two_steps and all_known else WHITE_FLOOR
        variance = _of_each_field(maps.square()) / survey.mask.mean()
        weights = survey.mask / (survey.variance + floor * variance)
        self.cell_weights = torch.as_tensor(weights, dtype=torch.float32)

        self.compress = BlockMatrices()
        if in_two_steps:
            shared, own = zip(*map(CoupledModes.factored, self._coupled(typical)), strict=True)
            self.compress.fill(shared)
            self.solve.fill(own)
        else:
            self.solve.fill([modes.square() for modes in self._coupled(typical)])

    def _coupled(self, typical: Array) -> Iterator[CoupledModes]:
        roots = np.sqrt(typical[..., multipoles(self.lmax)]).reshape(len(typical), -1)
        for channel, weights in enumerate(np.split(self.cell_weights.numpy(), self.channels)):
            for block in mode_coupling(weights, self.lmax):
                index = block.index + channel * roots.shape[1] // self.channels
                has_power = np.flatnonzero(roots[:, index].any(axis=0))
                coupling = block.matrix[np.ix_(has_power, has_power)]
                if coupling.any():
                    yield CoupledModes(index[has_power], coupling, roots[:, index[has_power]])

    def _affordable(self, survey: Survey) -> int:
        """A matrix needs no more columns than there are cells seen: a patch has room for more."""
        saving = max(1, self._modes_per_cell(survey))
        return min(ENOUGH_WEIGHTINGS, int(super()._affordable(survey) * saving))

    def _modes_per_cell(self, survey: Survey) -> float:
        return (self.lmax + 1) ** 2 / int(survey.mask.sum())

    def forward(self, maps: Tensor) -> Tensor:
        """`(batch, weighting, channel × field, mode)`."""
        transform = self.transform
        if len(self.compress.sizes):
            transform, maps = self.precise_transform, maps.double()
        projected = transform.adjoint(self._by_channel(maps * self.cell_weights))
        compressed = self.compress(projected.reshape(len(maps), -1))[:, 0]
        solved: Tensor = self.solve(compressed.to(self.solve.values.dtype))
        return torch.unflatten(solved, -1, (maps.shape[1], -1))

    def _measure(self, survey: Survey, maps: Tensor) -> Array:
        power = self._least_squares(maps[:256]).square().mean(0, keepdim=True)
        spectrum: Array = mean_over_m(power, self.lmax).double().numpy() / survey.mask.mean()
        return spectrum


def suits_dense(nside: int, lmax: int, fields: Fields) -> bool:
    """Whether the matrices of `DenseWeighting` are affordable."""
    return min(len(fields), 2) * (lmax + 1) ** 2 <= MAX_COUPLED_MODES and nside <= 32


def _in_one_step(_: DenseWeighting, state: dict[str, Tensor], prefix: str, *__: Any) -> None:
    """A state from before there was a shared step has an unfilled one."""
    for name, unfilled in BlockMatrices().state_dict(prefix=f"{prefix}compress.").items():
        state.setdefault(name, unfilled)


def _up_to(spectra: Array, lmax: int) -> Array:
    missing = max(0, lmax + 1 - spectra.shape[-1])
    return np.pad(spectra[..., : lmax + 1], [(0, 0), (0, 0), (0, missing)])


def _of_each_field(power: Tensor) -> Array:
    """The mean of `(sample, field, cell)`, as `(field, 1)`; 1 for a field that is empty."""
    mean = power.mean((0, 2)).double().numpy()[:, None]
    return np.where(mean > 0, mean, 1)
