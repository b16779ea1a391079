"""Bring every multipole to unit variance, and take out contaminants of known shape."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import multipoles
from cmbforge.training.networks.harmonic.second_order import mean_over_m

EMPTY = 1e-11  # of the strongest multipole's power: anything fainter is rounding


class Whitening(nn.Module):
    """Acts on coefficients `(batch, weighting, channel, mode)`. Those below `lmin` become zero."""

    ell: Tensor
    gain: Tensor
    templates: Tensor

    def __init__(self, channels: int, lmax: int, lmin: int = 0) -> None:
        super().__init__()
        self.lmin, self.lmax = lmin, lmax
        self.register_buffer("ell", torch.as_tensor(multipoles(lmax)), persistent=False)
        self.register_buffer("gain", torch.ones(1, channels, lmax + 1))
        self.register_buffer("templates", torch.zeros(0, 1, channels, len(self.ell)))

    def adapt(self, coefficients: Sequence[Tensor], templates: Tensor | None) -> None:
        """Measure the power of batches of training maps, once the templates are out of them."""
        self._measure(coefficients)
        if templates is None:
            return
        for _ in range(2):  # the fit of a template needs the power, and the power needs the fit
            self._set_templates(templates)
            unwhiten = self.gain.reciprocal().nan_to_num(posinf=0)[..., self.ell]
            self._measure([self(batch) * unwhiten for batch in coefficients])
        self._set_templates(templates)

    def forward(self, coefficients: Tensor) -> Tensor:
        """White coefficients of the same shape, with the templates projected out."""
        white = coefficients * self.gain[..., self.ell]
        for template in self.templates:
            white = white - template * (white * template).sum((-2, -1), keepdim=True)
        return white

    def _measure(self, coefficients: Sequence[Tensor]) -> None:
        total = torch.stack([batch.square().sum(0) for batch in coefficients]).sum(0)
        power = mean_over_m(total, self.lmax) / sum(map(len, coefficients))
        self.gain = torch.where(power > EMPTY * power.max(), power.rsqrt(), 0)
        self.gain[..., : self.lmin] = 0

    def _set_templates(self, templates: Tensor) -> None:
        """An orthonormal basis of the whitened templates, for each weighting."""
        white = templates * self.gain[..., self.ell]
        basis = torch.linalg.qr(white.flatten(2).permute(1, 2, 0)).Q
        self.templates = basis.permute(2, 0, 1).reshape(white.shape).contiguous()
