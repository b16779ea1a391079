"""The weighting of models that versions up to 0.3 trained above nside 16, kept to load them."""

from functools import cached_property

import torch
from torch import Tensor

from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.sphere.diffusive_fill import Inpainter
from cmbforge.training.networks.harmonic.weighting import TabledWeighting


class InpaintingWeighting(TabledWeighting):
    """Weight by depth, fill the mask by diffusion, and transform. The fill runs on the CPU."""

    is_exact = False

    def adapt(self, survey: Survey, maps: Tensor, weightings: int | None) -> None:
        """It keeps the weights that it was saved with."""

    def forward(self, maps: Tensor) -> Tensor:
        """`(batch, 1, channel × field, mode)`."""
        weighted = self._as_fitted(maps)
        if not self.cell_weights[0].all():
            weighted = torch.as_tensor(self._fill(weighted.detach().cpu().numpy())).to(weighted)
        return self._least_squares(weighted)[:, None]

    @cached_property
    def _fill(self) -> Inpainter:
        return Inpainter(self.cell_weights[0].cpu().numpy() > 0)

    def _as_fitted(self, maps: Tensor) -> Tensor:
        return maps * self.cell_weights
