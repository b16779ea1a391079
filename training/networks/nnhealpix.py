"""The network of Krachmalnicoff & Tomasi (2019), section 4.2."""

import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.training.layers import FaceLayout, HealpixConv, HealpixPool
from cmbforge.training.layers.initialisation import initialise_as_keras
from cmbforge.training.layers.patch import WHOLE_SKY, Patch
from cmbforge.training.layers.precision import FullPrecision
from cmbforge.training.layers.shapes import check_maps
from cmbforge.training.layers.tiles import DirectBlock, WinogradBlock
from cmbforge.training.networks import SearchHints

# The finest blocks take so many cells of a batch at a time, which keeps their arrays in the cache.
CELLS_AT_ONCE = 8 * cell_count(16)
FINE_BLOCKS = 2
LARGEST_PATCH = 0.7  # of the sphere: skipping less than the rest does not pay


class NNHealpix(nn.Module):
    """Blocks of convolution, ReLU and average pooling down to nside 1, then one hidden layer.

    Maps NESTED `(batch, channels, cells)`, of about unit variance, to `(batch, outputs)`. The
    defaults are the paper's. A CPU in full precision computes the blocks in tiles; a GPU, or half
    precision, computes the same function of the same weights on faces. Tiles of 4×4 cells that are
    wholly masked are skipped.
    """

    search = SearchHints(
        {"filters": [32, 16, 64], "dropout": [0.2, 0.0], "hidden": [48, 128]}, rank=4
    )

    def __init__(
        self,
        *,
        nside: int,
        channels: int,
        outputs: int,
        mask: Array | None = None,
        filters: int = 32,
        dropout: float = 0.2,
        hidden: int = 48,
    ) -> None:
        super().__init__()
        if nside < 2:
            raise InputError(f"nside {nside} leaves nnhealpix nothing to pool: use 2 or more.")
        self.nside, self.channels = nside, channels
        self.pool = HealpixPool("average")
        self.convolutions, self.halved = nn.ModuleList(), nn.ModuleList()
        blocks: list[DirectBlock | WinogradBlock] = []
        for own in (nside >> level for level in range(nside.bit_length() - 1)):
            patch = _patch(mask, own)
            self.convolutions.append(
                HealpixConv(own, filters if blocks else channels, filters, patch)
            )
            self.halved.append(FaceLayout(own // 2, patch))
            if blocks:
                blocks.append(WinogradBlock(own, blocks[-1].cells, patch))
            else:
                blocks.append(DirectBlock(own, channels, patch))
        self.blocks = nn.ModuleList(blocks)
        self.head = FullPrecision(
            nn.Dropout(dropout),
            nn.Flatten(),
            nn.Linear(12 * filters, hidden),
            nn.ReLU(),
            nn.Linear(hidden, outputs),
        )
        initialise_as_keras(self)

    def forward(self, maps: Tensor) -> Tensor:
        """From `(batch, channels, cells)` to `(batch, outputs)`."""
        check_maps(maps, self.nside, self.channels)
        full_precision = maps.dtype.itemsize >= 4 and not torch.is_autocast_enabled("cpu")
        features = self.by_tiles(maps) if maps.is_cpu and full_precision else self.by_faces(maps)
        outputs: Tensor = self.head(features)
        return outputs

    def by_faces(self, maps: Tensor) -> Tensor:
        """The output of the last block, `(batch, filters, 12)`."""
        for convolution, halved in zip(self.convolutions, self.halved, strict=True):
            assert isinstance(convolution, HealpixConv) and isinstance(halved, FaceLayout)
            faces = convolution.on_faces(convolution.layout.to_faces(maps))
            maps = halved.to_maps(self.pool.on_faces(faces.relu_()))
        return maps

    def by_tiles(self, maps: Tensor) -> Tensor:
        """The output of the last block, `(batch, filters, 12)`."""
        parts = list(torch.split(maps, max(1, CELLS_AT_ONCE // maps.shape[-1])))
        for level, block in enumerate(self.blocks):
            if level == FINE_BLOCKS:
                parts = [torch.cat(parts, dim=1)]
            parts = block(parts, self.convolutions[level])
        return torch.cat(parts, dim=1).permute(1, 2, 0)


def _patch(mask: Array | None, nside: int) -> Patch:
    if nside < 4:
        return WHOLE_SKY
    patch = Patch.covering(mask, nside // 4)
    return patch if patch.share <= LARGEST_PATCH else WHOLE_SKY


PART = NNHealpix
