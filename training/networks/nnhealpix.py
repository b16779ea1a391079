"""The network of Krachmalnicoff & Tomasi (2019), section 4.2."""

from torch import Tensor, nn

from cmbforge.training.layers import FaceLayout, HealpixConv, HealpixPool
from cmbforge.training.layers.initialisation import initialise_as_keras


class NNHealpix(nn.Module):
    """Blocks of convolution, ReLU and average pooling down to nside 1, then one dense layer."""

    def __init__(
        self,
        *,
        nside: int,
        channels: int,
        outputs: int,
        filters: int = 32,
        dropout: float = 0.2,
        hidden: int = 48,
    ) -> None:
        super().__init__()
        self.layout = FaceLayout(nside)
        self.convolutions = nn.ModuleList()
        while nside > 1:
            self.convolutions.append(HealpixConv(nside, channels, filters))
            nside, channels = nside // 2, filters
        self.pool = HealpixPool("average")
        self.head = nn.Sequential(
            nn.Dropout(dropout),
            nn.Flatten(),
            nn.Linear(12 * channels, hidden),
            nn.ReLU(),
            nn.Linear(hidden, outputs),
        )
        initialise_as_keras(self)

    def forward(self, maps: Tensor) -> Tensor:
        faces = self.layout.to_faces(maps)
        for convolution in self.convolutions:
            faces = self.pool.on_faces(convolution.on_faces(faces).relu_())
        return self.head(faces.reshape(len(maps), 12, -1).transpose(1, 2))
