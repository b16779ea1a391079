"""From masked, noisy maps to harmonic coefficients `(batch, weighting, channel × field, mode)`."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import lru_cache

import numpy as np
import scipy
import torch
from scipy.linalg import inv
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, Fields, cell_count, multipoles
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.least_squares import refine
from cmbforge.simulations.sphere.coupling import mode_coupling
from cmbforge.simulations.sphere.diffusive_fill import Inpainter
from cmbforge.training.layers.transform import SphericalTransform
from cmbforge.training.networks.harmonic.blocks import BlockMatrices
from cmbforge.training.networks.harmonic.second_order import mean_over_m

MAX_COUPLED_MODES = 5000  # Q and U to ℓ = 47 fit
WHITE_FLOOR = 3e-6  # of the maps' variance; below it single precision rounds the signal away
NOTABLE_NOISE = 10 * WHITE_FLOOR
MAX_WEIGHTINGS = 4
JACOBI_STEPS = 2


class Weighting(nn.Module, ABC):
    """A linear map from `(batch, channel × field, cell)` to weighted harmonic coefficients."""

    cell_weights: Tensor
    is_exact: bool
    """Whether it gives a whole sky's coefficients free of aliasing, which is uneven."""

    def __init__(self, nside: int, lmax: int, fields: Fields, channels: int) -> None:
        super().__init__()
        self.lmax, self.fields, self.channels = lmax, fields, channels
        self.transform = SphericalTransform(nside, lmax, len(fields))
        shape = (channels * len(fields), cell_count(nside))
        self.register_buffer("cell_weights", torch.ones(shape))

    @abstractmethod
    def adapt(self, survey: Survey, maps: Tensor, weightings: int | None) -> None:
        """Set it up for a survey and a sample of its maps. `weightings` may be left to it."""

    def unexplained_power(self, maps: Tensor, weighted: Tensor) -> Tensor:
        """The weighted mean square that the first weighting leaves, `(batch, channel × field)`."""
        explained = self.transform.synthesise(self._by_channel(weighted[:, 0])).view_as(maps)
        return (self.cell_weights * (self._as_fitted(maps) - explained).square()).mean(-1)

    def _as_fitted(self, maps: Tensor) -> Tensor:
        return maps

    def _by_channel(self, maps: Tensor) -> Tensor:
        """Channels as further samples, which is how the transform takes them."""
        return maps.reshape(-1, len(self.fields), maps.shape[-1])

    def _least_squares(self, maps: Tensor) -> Tensor:
        """Full-sky coefficients, refined as HEALPix does since its quadrature is not exact."""
        separate = self._by_channel(maps)
        to_maps, to_modes = self.transform.synthesise, self.transform.adjoint
        coefficients: Tensor = refine(to_modes(separate), separate, to_maps, to_modes, JACOBI_STEPS)
        return coefficients.reshape(*maps.shape[:2], -1)


class WienerWeighting(Weighting):
    """Inverse-covariance weighting of each channel, for low resolution.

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
        if survey.dipole_removed and "T" in self.fields:
            temperature = typical[:, :: len(self.fields)]
            temperature[..., :2] = 100 * temperature.max()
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


class InpaintingWeighting(Weighting):
    """For high resolution: weight by depth, fill the mask smoothly, and transform.

    Filling removes the sharp edge that would scatter large-scale power over all multipoles.
    It runs on the CPU and passes no gradient, which a fixed stage does not need.
    """

    is_exact = False

    def adapt(self, survey: Survey, maps: Tensor, weightings: int | None) -> None:
        """Set each cell's weight. There is only ever one weighting."""
        # A cell's weight falls once its noise exceeds the signal on the scale of a cell.
        siblings = maps[:64].unflatten(-1, (-1, 4))[:, :, survey.mask.reshape(-1, 4).all(axis=1)]
        small_scales = _of_each_field(siblings.var(-1))
        noise = np.broadcast_to(survey.variance, maps.shape[1:])
        signal = small_scales - noise[:, survey.mask].mean(axis=1, keepdims=True)
        weights = survey.mask / (noise + np.maximum(signal, 0.01 * small_scales))
        weights /= weights.max(axis=1, keepdims=True)
        self.cell_weights = torch.as_tensor(weights, dtype=torch.float32)

    def forward(self, maps: Tensor) -> Tensor:
        """`(batch, 1, channel × field, mode)`."""
        weighted = maps * self.cell_weights
        mask = self.cell_weights[0] > 0
        if not mask.all():
            filled = _inpainter(mask.cpu().numpy().tobytes())(weighted.detach().cpu().numpy())
            weighted = torch.as_tensor(filled).to(weighted)
        return self._least_squares(weighted)[:, None]

    def _as_fitted(self, maps: Tensor) -> Tensor:
        return maps * self.cell_weights


def suits_wiener(nside: int, lmax: int, fields: Fields) -> bool:
    """Whether the matrices of `WienerWeighting` are affordable."""
    return min(len(fields), 2) * (lmax + 1) ** 2 <= MAX_COUPLED_MODES and nside <= 32


def build_weighting(nside: int, lmax: int, fields: Fields, channels: int) -> Weighting:
    """Wiener's where it is affordable, and inpainting elsewhere."""
    kind = WienerWeighting if suits_wiener(nside, lmax, fields) else InpaintingWeighting
    return kind(nside, lmax, fields, channels)


def typical_spectra(spectra: Array, count: int | None) -> Array:
    """The mean spectra of `count` groups of similar ones, `(count, field, ℓ)`.

    By default there is one group, or several if the spectra's shapes differ by over a factor e.
    """
    shapes = np.log(spectra + 1e-12 * spectra.max()).reshape(len(spectra), -1)
    if count is None:
        count = MAX_WEIGHTINGS if shapes.var(axis=0).mean() > 1 else 1
    if count == 1 or len(spectra) < count:
        mean: Array = spectra.mean(axis=0, keepdims=True)
        return mean
    rng = np.random.default_rng(0)
    _, groups = scipy.cluster.vq.kmeans2(shapes, count, iter=30, minit="++", rng=rng)
    return np.stack([spectra[groups == group].mean(axis=0) for group in np.unique(groups)])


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


@lru_cache(maxsize=1)
def _inpainter(mask: bytes) -> Inpainter:
    return Inpainter(np.frombuffer(mask, dtype=bool))
