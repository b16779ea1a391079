"""The fully convolutional graph network of DeepSphere (Perraudin et al. 2019)."""

import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.training.layers.chebyshev import ChebyshevConv, Laplacian
from cmbforge.training.layers.patch import Patch
from cmbforge.training.layers.readout import dense_layers, pooled
from cmbforge.training.layers.shapes import check_maps
from cmbforge.training.networks import SearchHints

WIDEST = 4  # times the first stage's width


class Graph(nn.Module):
    """Stages of Chebyshev convolution, ReLU and average pooling, each also pooled over the sky.

    Maps NESTED `(batch, channels, cells)`, of about unit variance, to `(batch, outputs)`. Its
    filters have no direction and take Q and U as two scalars, so it can hardly tell E from B.
    """

    search = SearchHints({"width": [16, 8, 32], "order": [4, 2, 6], "stages": [2, 3]}, rank=3)
    cells: Tensor

    def __init__(
        self,
        *,
        nside: int,
        channels: int,
        outputs: int,
        mask: Array | None = None,
        width: int = 16,
        order: int = 4,
        stages: int = 3,
        hidden: int = 128,
    ) -> None:
        super().__init__()
        if min(width, order, stages) < 1:
            raise InputError("Give the network a width, an order and stages of 1 or more.")
        self.nside, self.channels = nside, channels
        nsides = [nside >> level for level in range(min(stages, nside.bit_length()))]
        widths = [width * min(2**level, WIDEST) for level in range(len(nsides))]
        patch = Patch.covering(mask, nsides[-1])
        self.register_buffer("cells", torch.from_numpy(patch.cells(nside)), persistent=False)
        self.convolutions = nn.ModuleList(
            ChebyshevConv(Laplacian(own, patch.cells(own)), inputs, filters, order)
            for own, inputs, filters in zip(nsides, [channels, *widths], widths, strict=False)
        )
        self.head = dense_layers(2 * sum(widths), hidden, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        """From `(batch, channels, cells)` to `(batch, outputs)`."""
        check_maps(maps, self.nside, self.channels)
        values = maps.permute(2, 0, 1).index_select(0, self.cells)
        features: list[Tensor] = []
        for convolution in self.convolutions:
            if features:
                values = values.relu().unflatten(0, (-1, 4)).mean(1)
            values = convolution(values)
            features.append(pooled(values, cell_axis=0))
        outputs: Tensor = self.head(torch.cat(features, dim=1))
        return outputs


PART = Graph
