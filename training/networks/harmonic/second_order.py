"""Learned filters in ℓ, multiplied in pairs and pooled over the sky.

By Parseval's theorem, the sky average of (w ∗ a)(w ∗ b) is Σ_ℓ (2ℓ + 1) w_ℓ² Ĉ_ℓ^ab / 4π. So the
sum over m comes first, once for each map, and the filters act on what is left.
"""

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import multipoles

POWER_FLOOR = 1e-7  # of whitened power: single-precision rounding must not look like a signal


def _pairs(channels: int) -> Tensor:
    """Each channel with itself, then each with each later one, `(2, pair)`."""
    same = torch.arange(channels).expand(2, -1)
    return torch.cat([same, torch.triu_indices(channels, channels, 1)], dim=1)


def mean_over_m(values: Tensor, lmax: int) -> Tensor:
    """`(..., mode)` to `(..., ℓ)`."""
    rows = [values[..., ell**2 : (ell + 1) ** 2].mean(-1) for ell in range(lmax + 1)]
    return torch.stack(rows, dim=-1)


class CrossSpectra(nn.Module):
    """Coefficients `(batch, weighting, channel, mode)` to `(batch, weighting, pair, ℓ)`."""

    def __init__(self, channels: int, lmax: int) -> None:
        super().__init__()
        self.pairs, self.lmax = _pairs(channels).T.tolist(), lmax

    def forward(self, coefficients: Tensor) -> Tensor:
        """The mean over m of each pair's product."""
        fields = coefficients.unbind(2)
        products = (fields[first] * fields[second] for first, second in self.pairs)
        return torch.stack([mean_over_m(product, self.lmax) for product in products], dim=2)


class SecondOrder(nn.Module):
    """Flattened `CrossSpectra` to features: log powers, and correlation coefficients."""

    crossed: Tensor

    def __init__(self, channels: int, lmax: int, filters: int, lmin: int = 0) -> None:
        super().__init__()
        self.channels = channels
        self.log_weights = nn.Parameter(_initial_log_weights(lmin, lmax, filters))
        pairs = _pairs(channels)
        self.register_buffer("crossed", pairs[:, channels:], persistent=False)
        self.shape = (-1, pairs.shape[1], lmax + 1)

    def forward(self, spectra: Tensor) -> Tensor:
        """From `(batch, weighting × pair × ℓ)` to `(batch, feature)`."""
        spectra = spectra.unflatten(1, self.shape)
        weights = self.log_weights.softmax(-1).T
        power = spectra[:, :, : self.channels] @ weights + POWER_FLOOR
        features = [power.log().flatten(1)]
        if self.channels > 1:
            first, second = power.rsqrt()[:, :, self.crossed].unbind(2)
            cross = spectra[:, :, self.channels :] @ weights
            features.append((cross * first * second).flatten(1))
        return torch.cat(features, dim=1)


def _initial_log_weights(lmin: int, lmax: int, filters: int) -> Tensor:
    """Bumps that tile the multipoles: three quarters narrow, the rest broad. `(filter, ℓ)`."""
    ell = np.arange(lmax + 1)
    rows = []
    for count, overlap in [(filters - filters // 4, 0.4), (filters // 4, 1.5)]:
        centres = np.linspace(lmin, lmax, count)[:, None]
        width = overlap * max((lmax - lmin) / max(count - 1, 1), 1)
        rows.append(-(((ell - centres) / width) ** 2) / 2)
    # Tails stay finite, so that a filter can grow there and no weight underflows.
    log_weights = np.concatenate(rows).clip(-15) + np.log(np.bincount(multipoles(lmax)))
    return torch.as_tensor(log_weights, dtype=torch.float32)
