"""From weighted channels to the Cholesky factors of their spectra, band by band.

The channels are first put in another basis: the combinations that hold no CMB, from the brightest
to the faintest, and then one that holds it whole. Each diagonal term of the factor is the rms of a
combination that the earlier ones leave unexplained, so the last is that of the cleaned sky.
"""

import numpy as np
import scipy
import torch
from torch import Tensor, nn

from cmbforge.simulations.channel_spectra import ChannelFactors, band_matrices
from cmbforge.simulations.conventions import Array, cell_area, multipoles, nside_of
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.sphere.transform import synthesise
from cmbforge.training.networks.cleaning.shared_weighting import SharedWeighting

ROUNDING = 1e-9  # of a channel's power: single precision cannot cancel it more closely
RESPONSE_VALUES = 3_000_000
LEAST_POWER = 0.25  # of the noise's, in any combination of cross-spectra with that noise added


class BandFactors(nn.Module):
    """A group is a field, or all the fields together if they are `joint`.

    With splits, the spectra are those between different splits, plus the nominal noise.
    """

    basis: Tensor
    """Whitens the training maps' mean spectra, `(group, band, combination, row)`."""
    noise: Tensor
    """The nominal noise of each row after the weighting, `(group, band, row)`."""
    ridge: Tensor
    """How much more of it is added, so that a band of few modes has a factor, `(band,)`."""
    selection: Tensor
    """Picks each field's last combination, `(field of the group, combination)`."""
    response: Tensor
    """The band power of a flat C_ℓ of 1 µK², `(field, band)`."""

    def __init__(self, edges: Array, fields: int, channels: int, splits: int, joint: bool) -> None:
        super().__init__()
        self.edges, self.fields, self.channels, self.splits = edges, fields, channels, splits
        self.groups = 1 if joint else fields
        self.bands, self.size = len(edges) - 1, channels * fields // self.groups
        shape = (self.groups, self.bands, self.size)
        self.register_buffer("basis", torch.eye(self.size).double().repeat(*shape[:2], 1, 1))
        self.register_buffer("noise", torch.ones(shape).double())
        self.register_buffer("ridge", torch.ones(self.bands).double())
        self.register_buffer("response", torch.ones(fields, self.bands).double())
        self.cleaned = slice(channels - 1, None, channels)
        self.register_buffer("selection", torch.eye(self.size)[self.cleaned], persistent=False)
        self.packed = self.groups * self.bands * self.size * (self.size + 1) // 2
        self.length = self.packed + (channels if splits > 1 else 0)

    def forward(self, weighted: Tensor) -> Tensor:
        """From `(batch, split × channel × field, mode)` to `(batch, length)`.

        After the factors' lower triangles come, with splits, the logarithms of each channel's
        noise over the nominal one.
        """
        spectra, noise = self._spectra(weighted)
        levels = []
        if noise is not None:
            ratios = (noise / self.noise).mean(2).view(len(noise), -1, self.channels).mean(1)
            levels.append(ratios.clamp(min=ROUNDING).log())
        spectra = spectra + (self.ridge[:, None] * self.noise).diag_embed()
        factors = torch.linalg.cholesky_ex(self.basis @ spectra @ self.basis.mT).L
        rows, columns = torch.tril_indices(self.size, self.size)
        return torch.cat([factors[..., rows, columns].flatten(1), *levels], dim=1).float()

    def unpack(self, summaries: Tensor) -> tuple[Tensor, Tensor]:
        """The factors `(batch, group, band, combination, combination)`, and the noise's levels."""
        rows, columns = torch.tril_indices(self.size, self.size, device=summaries.device)
        factors = summaries.new_zeros(len(summaries), *self.basis.shape)
        factors[..., rows, columns] = summaries[:, : self.packed].view(*factors.shape[:3], -1)
        return factors, summaries[:, self.packed :]

    def regress(self, factors: Tensor) -> Tensor:
        """The weights that leave least power in each field's last combination, whose own is 1.

        They are `(batch, group, band, field of the group, combination)`.
        """
        last = factors.diagonal(0, -2, -1)[..., self.cleaned, None] * self.selection.to(factors)
        weights: Tensor = torch.linalg.solve_triangular(factors, last, upper=False, left=False)
        return weights

    def powers(self, factors: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        """Those of the sums with `weights`, `(batch, group, band, sum, combination)`, and the
        nominal noise in them; each `(batch, group, band, sum)`."""
        root = (self.basis * self.noise.sqrt()[..., None, :]).to(weights)
        noise = torch.einsum("ngbkc,gbcr->ngbkr", weights, root).square().sum(-1)
        total = (weights[..., None] * factors[..., None, :, :]).sum(-2).square().sum(-1)
        return total - self.ridge.to(noise)[:, None] * noise, noise

    def as_arrays(self, summaries: Tensor) -> ChannelFactors:
        """What some summaries say."""
        factors, levels = self.unpack(summaries)
        powers = self.powers(factors, self.regress(factors))
        of_cmb = self.basis[..., self.cleaned, :].sum(-1).square()
        cleaned, noise = (
            (own / of_cmb).transpose(2, 3).flatten(1, 2) / self.response for own in powers
        )
        basis = self.basis * self.noise.sqrt()[..., None, :]
        arrays = (own.cpu().numpy() for own in (basis, factors, cleaned, noise, levels))
        return ChannelFactors(self.edges, *arrays)

    @torch.no_grad()
    def adapt(self, survey: Survey, weighting: SharedWeighting, weighted: Tensor) -> None:
        """To a complete survey, and to some of its maps as `weighting` gave them."""
        by_field = (self.splits, self.channels, self.fields, -1)
        whole = weighted.view(len(weighted), *by_field).mean(1).transpose(1, 2)
        mean = band_matrices(whole, self.edges, torch).mean(0).numpy()
        response, noise = self._nominal(survey, weighting)
        power = mean.diagonal(0, -2, -1)
        noise += ROUNDING * power + ROUNDING**2 * power.max() + 1e-30
        ridge = (self.size - 1) / (np.diff(self.edges**2) * survey.mask.mean())
        mean = mean + (1 + ridge[:, None, None]) * noise[..., None] * np.eye(self.channels)

        typical = self.bands // 3
        each = map(_nulls_first, mean[:, typical], noise[:, typical], strict=True)
        order = np.stack(list(each))[:, None]
        basis = np.linalg.solve(np.linalg.cholesky(order @ mean @ order.mT), order)
        if self.groups == 1:
            basis = np.stack([scipy.linalg.block_diag(*own) for own in basis.swapaxes(0, 1)])[None]
            noise = np.hstack(list(noise))[None]
        self.basis, self.noise, self.ridge, self.response = (
            torch.as_tensor(np.ascontiguousarray(own)) for own in (basis, noise, ridge, response)
        )

    def _spectra(self, weighted: Tensor) -> tuple[Tensor, Tensor | None]:
        """`(batch, group, band, row, row)`, and with splits the noise of each row."""
        splits = weighted.view(len(weighted), self.splits, self.channels, self.fields, -1)
        splits = splits.transpose(2, 3).reshape(*splits.shape[:2], self.groups, self.size, -1)
        if self.splits == 1:
            return band_matrices(splits[:, 0], self.edges, torch), None
        whole = splits.mean(1)
        noise = band_matrices(splits - whole[:, None], self.edges, torch).mean(1) / (
            self.splits - 1
        )
        scale = self.noise.sqrt()[..., None] * self.noise.sqrt()[..., None, :]
        crossed = (band_matrices(whole, self.edges, torch) - noise) / scale
        powers, axes = torch.linalg.eigh(crossed.nan_to_num(0, 0, 0))
        spectra = axes * (powers + 1).clamp(min=LEAST_POWER)[..., None, :] @ axes.mT * scale
        return spectra, noise.diagonal(0, -2, -1)

    def _nominal(self, survey: Survey, weighting: SharedWeighting) -> tuple[Array, Array]:
        """`response`, and the noise as `(field, band, channel)`, from filtered white maps."""
        assert survey.transfers is not None
        cells, nside, lmax = survey.mask.size, nside_of(survey.mask), weighting.lmax
        rng, count = np.random.default_rng(0), max(2, RESPONSE_VALUES // (self.fields * cells))
        of_cells = rng.standard_normal((count, self.fields, cells), np.float32)
        of_modes = rng.standard_normal((count, self.fields, (lmax + 1) ** 2), np.float32)

        def in_bands(spectra: Array, flat: Array) -> Array:
            """What is passed of `spectra`, judged by maps that have a flat spectrum."""
            filtered = weighting.filter(torch.as_tensor(flat * survey.mask))[:, 0]
            each = spectra[..., multipoles(lmax)] * filtered.square().mean(0).double().numpy()
            sums = np.add.reduceat(each, self.edges[:-1] ** 2, axis=-1)
            return np.asarray(sums / np.diff(self.edges**2))

        white = cell_area(nside) * np.median(np.asarray(survey.variance)[:, survey.mask], axis=1)
        noise = (white[:, None] + survey.noise_spectra(lmax)) * weighting.unbeaming.numpy() ** 2
        noise = noise.reshape(self.splits, self.channels, self.fields, -1).mean(0) / self.splits
        noise = in_bands(noise / cell_area(nside), of_cells).transpose(1, 2, 0)
        beam = survey.transfers[survey.deepest(weighting.fields)]
        return in_bands(beam**2, synthesise(of_modes, nside)).clip(1e-30), noise


def _nulls_first(spectra: Array, noise: Array) -> Array:
    """Combinations of the channels, `(combination, channel)`. The last alone holds the CMB."""
    nulls = scipy.linalg.null_space(np.ones((1, len(noise))))
    if nulls.size:
        nulls = nulls @ scipy.linalg.eigh(nulls.T @ spectra @ nulls, nulls.T * noise @ nulls)[1]
    return np.vstack([nulls.T[::-1], 1 / noise / np.sum(1 / noise)])
