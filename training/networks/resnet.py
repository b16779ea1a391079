"""A residual network of HEALPix convolutions, with global pooling."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.errors import InputError
from cmbforge.training.layers import HealpixConv, HealpixPool
from cmbforge.training.layers.alignment import Align
from cmbforge.training.layers.patch import Patch
from cmbforge.training.layers.readout import dense_layers, pooled
from cmbforge.training.layers.shapes import check_maps

WIDEST = 8  # times the first stage's width


class ResNet(nn.Module):
    """Maps NESTED `(batch, channels, cells)`, of about unit variance, to `(batch, outputs)`.

    There are `stages` of `depth` residual blocks. Each stage has half the nside and twice the
    width of the one before. The dense layers see every stage, pooled over the sky. Before the
    first stage, each map is turned to its own pose with `align`, and its nside is halved `coarsen`
    times.
    """

    suits_half_precision = True

    def __init__(
        self,
        *,
        nside: int,
        channels: int,
        outputs: int,
        fields: Fields = "T",
        mask: Array | None = None,
        width: int = 16,
        depth: int = 1,
        stages: int = 3,
        hidden: int = 128,
        coarsen: int = 0,
        align: bool = False,
    ) -> None:
        super().__init__()
        if not 0 <= coarsen < nside.bit_length():
            raise InputError(
                f"At nside {nside}, coarsen must be from 0 to {nside.bit_length() - 1}."
            )
        if align and (fields != "T" or (mask is not None and not mask.all())):
            raise InputError("Only whole maps of T can be turned: remove the network's align.")
        self.nside, self.channels = nside, channels
        turn = [Align(nside)] if align else []
        self.prepare = nn.Sequential(*turn, *(HealpixPool("average") for _ in range(coarsen)))
        self.trunk = Trunk(nside >> coarsen, channels, mask, width, depth, stages)
        self.head = dense_layers(self.trunk.features, hidden, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        check_maps(maps, self.nside, self.channels)
        outputs: Tensor = self.head(self.trunk(self.prepare(maps)))
        return outputs


class Trunk(nn.Module):
    """From maps to pooled features, `(batch, features)`."""

    def __init__(
        self,
        nside: int,
        channels: int,
        mask: Array | None,
        width: int,
        depth: int,
        stages: int,
    ) -> None:
        super().__init__()
        if min(width, stages) < 1 or depth < 0:
            raise InputError("Give the network a width and a number of stages of 1 or more.")
        nsides = [nside >> level for level in range(min(stages, nside.bit_length()))]
        widths = [width * min(2**level, WIDEST) for level in range(len(nsides))]
        patch = Patch.cheapest(mask, nsides)
        self.stages = nn.ModuleList(
            _Stage(*sizes, depth, patch)
            for sizes in zip(nsides, [channels, *widths], widths, strict=False)
        )
        self.pool = HealpixPool("average")
        self.features = 2 * sum(widths)

    def forward(self, maps: Tensor) -> Tensor:
        features: list[Tensor] = []
        faces = maps
        for stage in self.stages:
            assert isinstance(stage, _Stage)
            layout = stage.entry.layout
            faces = stage(self.pool.on_faces(faces) if features else layout.to_faces(maps))
            features.append(pooled(layout.rows(faces), cell_axis=1))
        return torch.cat(features, dim=1)


class _Stage(nn.Module):
    def __init__(self, nside: int, inputs: int, width: int, depth: int, patch: Patch) -> None:
        super().__init__()
        self.entry = HealpixConv(nside, inputs, width, patch)
        self.blocks = nn.Sequential(*(_Block(nside, width, patch) for _ in range(depth)))

    def forward(self, faces: Tensor) -> Tensor:
        result: Tensor = self.blocks(self.entry.on_faces(faces))
        return result


class _Block(nn.Module):
    """x + conv(relu(conv(norm(x)))).

    Each map is normalised by itself. So no estimate depends on the rest of the batch, and several
    workers give the gradient of one, neither of which holds under batch normalisation.
    """

    def __init__(self, nside: int, width: int, patch: Patch) -> None:
        super().__init__()
        self.first, self.second = (HealpixConv(nside, width, width, patch) for _ in range(2))

    def forward(self, faces: Tensor) -> Tensor:
        layout = self.first.layout
        rows = layout.rows(faces)
        normal = layout.faces(functional.layer_norm(rows, rows.shape[1:]))
        return faces + self.second.on_faces(self.first.on_faces(normal).relu_())
