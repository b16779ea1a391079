"""A residual network of HEALPix convolutions, with global pooling."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from cmbforge.simulations.conventions import Array, Fields, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import nearest
from cmbforge.training.layers import HealpixPool
from cmbforge.training.layers.alignment import Align
from cmbforge.training.layers.geometry import ShapedConv
from cmbforge.training.layers.patch import Patch
from cmbforge.training.layers.precision import at_least_single
from cmbforge.training.layers.readout import dense_layers, pooled
from cmbforge.training.layers.shapes import check_maps
from cmbforge.training.networks import SearchHints

WIDEST = 8  # times the first stage's width
# With none, the stages are banks of linear filters, which is all that a Gaussian sky calls for.
ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU, "none": nn.Identity}


class ResNet(nn.Module):
    """Maps NESTED `(batch, channels, cells)`, of about unit variance, to `(batch, outputs)`.

    There are `stages` of `depth` residual blocks. Each stage has half the nside and twice the
    width of the one before, and the dense layers see every stage, pooled over the sky. First the
    nside is halved `coarsen` times. With `align`, each map is turned to a pose of its own. Places
    then have a meaning, so the dense layers see the last stage place by place as well.
    """

    suits_half_precision = True
    search = SearchHints(
        {"width": [16, 8, 32], "depth": [1, 2], "stages": [1, 2], "activation": ["none", "relu"]},
        rank=2,
    )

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
        stages: int = 2,
        activation: str = "relu",
        hidden: int = 128,
        coarsen: int = 0,
        align: bool = False,
    ) -> None:
        super().__init__()
        if coarsen < 0 or nside >> coarsen < 1 + align:
            raise InputError(f"nside {nside} cannot be halved {coarsen} times: lower coarsen.")
        if align and (fields != "T" or (mask is not None and not mask.all())):
            raise InputError("Only whole maps of T can be turned: remove the network's align.")
        self.nside, self.channels = nside, channels
        turn = [Align(nside)] if align else []
        self.prepare = nn.Sequential(*turn, *(HealpixPool("average") for _ in range(coarsen)))
        self.trunk = Trunk(
            nside >> coarsen, channels, mask, width, depth, stages, activation, align
        )
        self.head = dense_layers(self.trunk.features, hidden, outputs)

    def forward(self, maps: Tensor) -> Tensor:
        """From `(batch, channels, cells)` to `(batch, outputs)`."""
        check_maps(maps, self.nside, self.channels)
        outputs: Tensor = self.head(self.trunk(self.prepare(maps)))
        return outputs


class Trunk(nn.Module):
    """From maps to `(batch, features)`. It stops short of `stages` where the nside runs out."""

    def __init__(
        self,
        nside: int,
        channels: int,
        mask: Array | None,
        width: int,
        depth: int = 1,
        stages: int = 2,
        activation: str = "relu",
        by_place: bool = False,
    ) -> None:
        super().__init__()
        if min(width, stages) < 1 or depth < 0:
            raise InputError("Give the network a width and a number of stages of 1 or more.")
        if activation not in ACTIVATIONS:
            raise InputError(
                f"There is no activation '{activation}': {nearest(str(activation), ACTIVATIONS)}"
            )
        nsides = [nside >> level for level in range(min(stages, nside.bit_length() - by_place))]
        widths = [width * min(2**level, WIDEST) for level in range(len(nsides))]
        patch = Patch.cheapest(mask, nsides)
        self.stages = nn.ModuleList(
            _Stage(own, inputs, filters, depth, activation, patch)
            for own, inputs, filters in zip(nsides, [channels, *widths], widths, strict=False)
        )
        self.pool, self.by_place = HealpixPool("average"), by_place
        self.features = 2 * sum(widths) + by_place * widths[-1] * cell_count(nsides[-1] // 2)

    def forward(self, maps: Tensor) -> Tensor:
        """Every stage's filters, pooled over the sky, end to end."""
        features: list[Tensor] = []
        faces = maps
        for stage in self.stages:
            assert isinstance(stage, _Stage)
            layout = stage.entry.layout
            faces = stage(self.pool.on_faces(faces) if features else layout.to_faces(maps))
            features.append(pooled(layout.rows(faces), cell_axis=1))
        if self.by_place:
            places = self.pool.on_faces(faces.relu()).permute(0, 2, 3, 1)
            features.append(at_least_single(places.reshape(len(maps), -1)))
        return torch.cat(features, dim=1)


class _Stage(nn.Module):
    def __init__(
        self, nside: int, inputs: int, width: int, depth: int, activation: str, patch: Patch
    ) -> None:
        super().__init__()
        self.entry = ShapedConv(nside, inputs, width, patch)
        self.blocks = nn.Sequential(
            *(_Block(nside, width, activation, patch) for _ in range(depth))
        )

    def forward(self, faces: Tensor) -> Tensor:
        result: Tensor = self.blocks(self.entry(faces))
        return result


class _Block(nn.Module):
    """x + conv(activation(conv(norm(x)))).

    Each map is normalised by itself. So no estimate depends on the rest of the batch, and several
    workers give the gradient of one, neither of which holds under batch normalisation.
    """

    def __init__(self, nside: int, width: int, activation: str, patch: Patch) -> None:
        super().__init__()
        self.first, self.second = (ShapedConv(nside, width, width, patch) for _ in range(2))
        self.activation = ACTIVATIONS[activation]()

    def forward(self, faces: Tensor) -> Tensor:
        rows = self.first.layout.rows(faces)
        normal = self.first.layout.faces(functional.layer_norm(rows, rows.shape[1:]))
        change: Tensor = self.second(self.activation(self.first(normal)))
        return faces + change


PART = ResNet
