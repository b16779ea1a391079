"""The HEALPix convolution of Krachmalnicoff & Tomasi (2019), section 3.2.1."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbforge.training.layers.faces import FaceLayout
from cmbforge.training.layers.patch import WHOLE_SKY, Patch
from cmbforge.training.layers.shapes import check_maps

# The paper's tap (self, NW, N, NE, E, SE, S, SW, W) at each (y, x) of a 3×3 kernel on a face.
KERNEL_TAPS = ((6, 5, 4), (7, 0, 3), (8, 1, 2))


class HealpixConv(nn.Module):
    """A weighted sum of each cell and its eight neighbours; a missing neighbour counts as zero.

    Maps NESTED `(batch, in, cells)` to `(batch, out, cells)`. `weight` is `(out, in, 9)`, with taps
    in the order self, NW, N, NE, E, SE, S, SW, W, and starts as a `Conv1d`'s does. The numbers are
    those of the paper's gather and stride-9 `Conv1d`, computed as a 3×3 convolution of the twelve
    faces. The kernel follows the grid, so the layer is not equivariant under general rotations.

    Args:
        nside: The resolution of the input and the output.
        in_channels: The number of maps that it takes for each sample.
        out_channels: The number that it gives.
        patch: The part of the sky to work on. Outside it, the input counts as zero and the output
            is zero.

    Raises:
        InputError: When it is called with maps of another shape.
    """

    taps: Tensor

    def __init__(
        self, nside: int, in_channels: int, out_channels: int, patch: Patch = WHOLE_SKY
    ) -> None:
        super().__init__()
        self.layout = FaceLayout(nside, patch)
        bound = (9 * in_channels) ** -0.5
        self.weight = nn.Parameter(
            torch.empty(out_channels, in_channels, 9).uniform_(-bound, bound)
        )
        self.bias = nn.Parameter(torch.empty(out_channels).uniform_(-bound, bound))
        self.register_buffer("taps", torch.tensor(KERNEL_TAPS).flatten(), persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        """`(batch, in, cells)` to `(batch, out, cells)`. Any other shape raises InputError."""
        check_maps(maps, self.layout.nside, self.weight.shape[1])
        return self.layout.to_maps(self.on_faces(self.layout.to_faces(maps)))

    def on_faces(self, faces: Tensor) -> Tensor:
        """The same convolution, from and to the face layout."""
        return functional.conv2d(self.layout.pad(faces), self.kernel(), self.bias)

    def kernel(self) -> Tensor:
        """The weights as they lie on a face, `(out, in, y, x)`."""
        return torch.unflatten(self.weight.index_select(2, self.taps), 2, (3, 3))

    def extra_repr(self) -> str:
        """The sizes that printing the layer shows."""
        out_channels, in_channels, _ = self.weight.shape
        return f"nside={self.layout.nside}, {in_channels=}, {out_channels=}"
