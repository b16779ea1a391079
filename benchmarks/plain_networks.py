"""The networks in plain PyTorch, as the papers write them: baselines, and the tests' oracles."""

from itertools import pairwise

import healpy as hp
import numpy as np
import torch
from torch import nn


class GatherConv(nn.Conv1d):
    """Gathers nine values for each cell, and runs a stride-9 `Conv1d`."""

    def __init__(self, nside, inputs, outputs):
        super().__init__(inputs, outputs, kernel_size=9, stride=9)
        cells = np.arange(12 * nside**2)
        from_south_west = hp.get_all_neighbours(nside, cells, nest=True)
        table = np.vstack([cells, np.roll(from_south_west, -2, axis=0)]).T.ravel()
        self.table = torch.from_numpy(np.where(table < 0, cells.size, table))

    def forward(self, maps):
        return super().forward(nn.functional.pad(maps, (0, 1))[:, :, self.table])


def gather_network(nside, channels, outputs):
    layers = []
    while nside > 1:
        layers += [GatherConv(nside, channels, 32), nn.ReLU(), nn.AvgPool1d(4)]
        nside, channels = nside // 2, 32
    head = [nn.Linear(12 * channels, 48), nn.ReLU(), nn.Linear(48, outputs)]
    return nn.Sequential(*layers, nn.Dropout(0.2), nn.Flatten(), *head)


class Residual(nn.Sequential):
    def forward(self, maps):
        return maps + super().forward(maps)


def _pooled(layers, width, outputs):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(width, outputs))


def residual_network(nside, channels, outputs):
    layers = []
    for own, inputs, width in [(nside, channels, 16), (nside // 2, 16, 32)]:
        first, second = (GatherConv(own, width, width) for _ in range(2))
        block = Residual(nn.GroupNorm(1, width), first, nn.ReLU(), second)
        layers += [GatherConv(own, inputs, width), block, nn.AvgPool1d(4)]
    return _pooled(layers, 32, outputs)


class ChebyshevConv(nn.Linear):
    """With a sparse matrix, as in DeepSphere."""

    def __init__(self, nside, inputs, outputs):
        super().__init__(5 * inputs, outputs)
        cells = np.arange(12 * nside**2)
        neighbours = hp.get_all_neighbours(nside, cells, nest=True)
        edges = np.array([np.broadcast_to(cells, neighbours.shape), neighbours])[:, neighbours >= 0]
        self.matrix = torch.sparse_coo_tensor(edges, torch.full(edges.shape[1:], -1 / 8)).coalesce()

    def forward(self, maps):
        terms = [maps.permute(2, 0, 1).flatten(1)]
        terms.append(self.matrix @ terms[0])
        while len(terms) < 5:
            terms.append(2 * (self.matrix @ terms[-1]) - terms[-2])
        stacked = torch.cat([term.unflatten(1, maps.shape[:2]) for term in terms], dim=-1)
        return super().forward(stacked).permute(1, 2, 0)


def graph_network(nside, channels, outputs):
    layers = []
    for level, (inputs, width) in enumerate([(channels, 16), (16, 32), (32, 64)]):
        layers += [ChebyshevConv(nside >> level, inputs, width), nn.ReLU(), nn.AvgPool1d(4)]
    return _pooled(layers, 64, outputs)


class Image(nn.Module):
    def __init__(self, nside):
        super().__init__()
        self.cells = torch.arange(12 * nside**2).view(4 * nside, 3 * nside)

    def forward(self, maps):
        scaled = (maps - maps.mean(-1, keepdim=True)) / maps.std(-1, keepdim=True)
        return scaled[:, :, self.cells].repeat(1, 3, 1, 1)


def planar_network(nside, channels, outputs):
    widths = [3 * channels, *[32] * (nside.bit_length() - 3), 112]
    layers = [Image(nside)]
    for pair in pairwise(widths):
        layers += [nn.Conv2d(*pair, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)]
    layers.append(nn.Flatten())
    for pair in [(112 * 12 * (nside >> (len(widths) - 1)) ** 2, 256), (256, 128), (128, 64)]:
        layers += [nn.Linear(*pair), nn.ReLU()]
    return nn.Sequential(*layers, nn.Linear(64, outputs))
