"""The inverse-covariance weighting as a matrix, for low resolution."""

from dataclasses import replace

import numpy as np
import torch
from scipy.linalg import inv
from torch import Tensor

from cmbforge.simulations.conventions import Array, Fields, multipoles
from cmbforge.simulations.instrument.survey import WHITE_FLOOR, Survey
from cmbforge.simulations.sphere.coupling import mode_coupling
from cmbforge.training.networks.harmonic.blocks import BlockMatrices
from cmbforge.training.networks.harmonic.second_order import mean_over_m
from cmbforge.training.networks.harmonic.typical import typical_spectra
from cmbforge.training.networks.harmonic.weighting import TabledWeighting

MAX_COUPLED_MODES = 5000  # Q and U to ℓ = 47 fit
NOTABLE_NOISE = 10 * WHITE_FLOOR


class DenseWeighting(TabledWeighting):
    """Inverse-covariance weighting of each channel, solved once and for all.

    With Y the synthesis, N the white noise and S a typical spectrum, the coefficients are
    (YᵀN⁻¹Y + S⁻¹)⁻¹ YᵀN⁻¹ d. This undoes the mask's mixing of multipoles, and of E with B, as far
    as the data allow. On a noiseless full sky it is the least-squares transform. Where the prior
    allows very different spectra, no one S suits them all, and each map is weighted with several.
    """

    is_exact = True

    def __init__(self, nside: int, lmax: int, fields: Fields, channels: int) -> None:
        super().__init__(nside, lmax, fields, channels)
        self.solve = BlockMatrices()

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
        spectra = _up_to(spectra, self.lmax)
        typical = typical_spectra(spectra, weightings or (1 if survey.is_even else None))
        typical = survey.with_free_dipole(typical, self.fields)
        variance = _of_each_field(maps.square()) / survey.mask.mean()
        weights = survey.mask / (survey.variance + WHITE_FLOOR * variance)
        self.cell_weights = torch.as_tensor(weights, dtype=torch.float32)

        roots = np.sqrt(typical[..., multipoles(self.lmax)]).reshape(len(typical), -1)
        blocks = []
        for channel, channel_weights in enumerate(np.split(weights, self.channels)):
            for block in mode_coupling(channel_weights, self.lmax):
                index = block.index + channel * roots.shape[1] // self.channels
                has_power = np.flatnonzero(roots[:, index].any(axis=0))
                coupling = block.matrix[np.ix_(has_power, has_power)]
                if has_power.size:
                    index = index[has_power]
                    blocks.append((index, [_wiener(coupling, root) for root in roots[:, index]]))
        self.solve.fill(blocks)

    def forward(self, maps: Tensor) -> Tensor:
        """`(batch, weighting, channel × field, mode)`."""
        projected = self.transform.adjoint(self._by_channel(maps * self.cell_weights))
        solved: Tensor = self.solve(projected.reshape(len(maps), -1))
        return torch.unflatten(solved, -1, (maps.shape[1], -1))

    def _measure(self, survey: Survey, maps: Tensor) -> Array:
        power = self._least_squares(maps[:256]).square().mean(0, keepdim=True)
        spectrum: Array = mean_over_m(power, self.lmax).double().numpy() / survey.mask.mean()
        return spectrum


def suits_dense(nside: int, lmax: int, fields: Fields) -> bool:
    """Whether the matrices of `DenseWeighting` are affordable."""
    return min(len(fields), 2) * (lmax + 1) ** 2 <= MAX_COUPLED_MODES and nside <= 32


def _wiener(coupling: Array, root: Array) -> Array:
    """(G + S⁻¹)⁻¹ for S = root², in a form that holds where S is zero."""
    scale = np.outer(root, root)
    matrix: Array = scale * inv(scale * coupling + np.eye(len(root)))
    return matrix.astype(np.float32)


def _up_to(spectra: Array, lmax: int) -> Array:
    missing = max(0, lmax + 1 - spectra.shape[-1])
    return np.pad(spectra[..., : lmax + 1], [(0, 0), (0, 0), (0, missing)])


def _of_each_field(power: Tensor) -> Array:
    """The mean of `(sample, field, cell)`, as `(field, 1)`; 1 for a field that is empty."""
    mean = power.mean((0, 2)).double().numpy()[:, None]
    return np.where(mean > 0, mean, 1)
