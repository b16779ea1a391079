"""Pooling over the HEALPix hierarchy (Krachmalnicoff & Tomasi 2019, section 3.2.2)."""

from typing import Literal, get_args

from torch import Tensor, nn
from torch.nn import functional

from cmbforge.simulations.errors import InputError

Mode = Literal["average", "max", "min"]


class HealpixPool(nn.Module):
    """Halves nside: NESTED `(batch, channel, cells)` to `(batch, channel, cells / 4)`."""

    def __init__(self, mode: Mode = "average") -> None:
        super().__init__()
        if mode not in get_args(Mode):
            raise InputError(f"There is no pooling mode {mode!r}: use 'average', 'max' or 'min'.")
        self.mode = mode

    def forward(self, maps: Tensor) -> Tensor:
        """Pool each four sibling cells. A map at nside 1 raises InputError."""
        if maps.shape[-1] % 48:
            raise InputError(
                f"A map of {maps.shape[-1]} cells cannot be pooled: "
                "pass (batch, channel, cells) at nside 2 or more."
            )
        return self._pool(maps.unsqueeze(-2), window=(1, 4)).squeeze(-2)

    def on_faces(self, faces: Tensor) -> Tensor:
        """The same pooling, from and to the face layout."""
        return self._pool(faces, window=(2, 2))

    def extra_repr(self) -> str:
        """The mode, which printing the layer shows."""
        return repr(self.mode)

    def _pool(self, images: Tensor, window: tuple[int, int]) -> Tensor:
        if self.mode == "average":
            return functional.avg_pool2d(images, window)
        if self.mode == "max":
            return functional.max_pool2d(images, window)
        return -functional.max_pool2d(-images, window)
