"""Learned filters in ℓ, multiplied in threes on the sphere and pooled over the sky.

A filter is piecewise linear in ln ℓ, that is, a sum of hat functions. The sky average of three
filtered maps is then a sum over the averages of three hat-filtered maps. So, as at second order,
the work on the sphere comes first, once for each map, and the filters act on what is left.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations_with_replacement

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import multipoles
from cmbforge.simulations.nongaussian.grid import GaussLegendreGrid, gauss_legendre_grid

KNOTS_PER_E_FOLD = 3
VALUES_AT_ONCE = 2**19  # of filtered maps, which should stay in the cache
FEWEST_SKIES = 4  # at once: with fewer, a transform's time goes in reading its tables


def hat_functions(lmax: int) -> Tensor:
    """`(knot, ℓ)`, zero below ℓ = 2, and scaled so that each gives a map of similar variance."""
    count = 1 + int(np.ceil(KNOTS_PER_E_FOLD * np.log(lmax / 2)))
    knots = np.log(np.unique(np.geomspace(2, lmax, count).round()))
    ell = np.arange(lmax + 1)
    hats = np.array([np.interp(np.log(ell.clip(1)), knots, row) for row in np.eye(len(knots))])
    hats *= ell >= 2
    modes = hats**2 @ (2 * ell + 1)
    return torch.as_tensor(hats / modes[:, None] ** (1 / 3), dtype=torch.float32)


def _triangles(hats: Tensor) -> Tensor:
    """Every i ≤ j ≤ k whose multipoles can form a triangle, `(3, triangle)`. Others give zero."""
    reach = [hat.nonzero().flatten().tolist() for hat in hats]
    triples = combinations_with_replacement(range(len(hats)), 3)
    return torch.tensor(
        [t for t in triples if reach[t[0]][-1] + reach[t[1]][-1] >= reach[t[2]][0]]
    ).T


class Bispectra(nn.Module):
    """From `(batch, weighting, channel, mode)` to ∫ A B C dΩ for all hat-filtered maps.

    A mask, uneven noise or aliasing makes ⟨A B⟩ vary over the sky, which adds scatter. The linear
    term, −∫ (A ⟨B C⟩ + B ⟨A C⟩ + C ⟨A B⟩) dΩ, takes it out. Only the first weighting is used.
    """

    hats: Tensor
    triangles: Tensor
    mean_field: Tensor

    def __init__(self, channels: int, lmax: int) -> None:
        super().__init__()
        hats = hat_functions(lmax)
        self.count = channels * len(hats)
        self.register_buffer("hats", hats[:, multipoles(lmax)].T.contiguous(), persistent=False)
        triangles = _triangles(hats.repeat_interleave(channels, dim=0))
        self.register_buffer("triangles", triangles, persistent=False)
        self.first_partner = [int(triangles[1, triangles[2] == k].min()) for k in range(self.count)]
        self.register_buffer("mean_field", torch.zeros(0, (lmax + 1) ** 2))
        grid = gauss_legendre_grid(lmax)
        grid = grid._replace(legendre=grid.legendre.repeat(2, axis=2))  # or torch does, each time
        for name, table in grid._asdict().items():
            self.register_buffer(f"grid_{name}", torch.as_tensor(table), persistent=False)

    def measure_mean_field(self, batches: Sequence[Tensor]) -> None:
        """The harmonic coefficients of ⟨A B⟩, `(pair, mode)`, from a few hundred maps."""
        grid = self._grid
        products = self.hats.new_zeros(self.count, self.count, len(grid.weights))
        for batch in batches:
            for filtered in self._filtered(batch):
                maps = self._by_sky(grid.synthesise(filtered.flatten(1)))
                for first in range(self.count):
                    for sky in maps:
                        products[first, first:].addcmul_(sky[first], sky[first:])
        rows, columns = torch.triu_indices(self.count, self.count)
        mean = products[rows, columns].T / sum(map(len, batches))
        self.mean_field = grid.analyse(mean.contiguous()).T.contiguous()

    def forward(self, coefficients: Tensor) -> Tensor:
        """`(batch, triangle)`."""
        parts = []
        for filtered in self._filtered(coefficients):
            cubic = self._cubic(filtered)
            parts.append(cubic - self._linear(filtered) if len(self.mean_field) else cubic)
        return torch.cat(parts)

    @property
    def _grid(self) -> GaussLegendreGrid:
        return GaussLegendreGrid(*(getattr(self, f"grid_{n}") for n in GaussLegendreGrid._fields))

    def _filtered(self, coefficients: Tensor) -> Iterator[Tensor]:
        """A few skies at a time, as `(mode, sky, filter)`."""
        skies = max(FEWEST_SKIES, VALUES_AT_ONCE // (self.count * len(self._grid.weights)))
        for part in coefficients[:, 0].split(skies):
            modes_first = part.permute(2, 0, 1).contiguous()
            yield (modes_first[:, :, None] * self.hats[:, None, :, None]).flatten(2)

    def _by_sky(self, maps: Tensor) -> Tensor:
        """`(point, sky × filter)` to `(sky, filter, point)`."""
        return maps.T.contiguous().view(-1, self.count, len(maps))

    def _cubic(self, filtered: Tensor) -> Tensor:
        cube = filtered.new_zeros(filtered.shape[1], *[self.count] * 3)
        for strip, weights in self._grid.strips(filtered.flatten(1), VALUES_AT_ONCE):
            maps = self._by_sky(strip)
            weighted = maps * weights
            for last, start in enumerate(self.first_partner):
                pairs = weighted[:, last, None] * maps[:, start : last + 1]
                cube[:, last, start : last + 1, : last + 1] += pairs @ maps[:, : last + 1].mT
        i, j, k = self.triangles
        return cube[:, k, j, i]

    def _linear(self, filtered: Tensor) -> Tensor:
        overlaps = (self.mean_field @ filtered.flatten(1)).unflatten(1, filtered.shape[1:])
        pair = overlaps.new_zeros(self.count, self.count, dtype=torch.long)
        rows, columns = torch.triu_indices(self.count, self.count)
        pair[rows, columns] = torch.arange(len(rows), device=pair.device)
        i, j, k = self.triangles
        terms: Tensor = (
            overlaps[pair[j, k], :, i] + overlaps[pair[i, k], :, j] + overlaps[pair[i, j], :, k]
        )
        return terms.T


class ThirdOrder(nn.Module):
    """From `Bispectra` to one feature for each triple of filters, which start at random."""

    triangle_of: Tensor
    scale: Tensor

    def __init__(self, triangles: Tensor, triples: int) -> None:
        super().__init__()
        hats, self.input_count = int(triangles.max()) + 1, triangles.shape[1]
        self.filters = nn.Parameter(torch.randn(3, triples, hats) / hats**0.5)
        number = torch.full((hats, hats, hats), self.input_count)  # a spare slot, for no triangle
        number[*triangles] = torch.arange(triangles.shape[1])
        ordered = torch.cartesian_prod(*[torch.arange(hats)] * 3).reshape(-1, 3).sort().values
        self.register_buffer("triangle_of", number[*ordered.T], persistent=False)
        self.register_buffer("scale", torch.ones(()))

    @torch.no_grad()
    def adapt(self, bispectra: Tensor) -> None:
        """Scale the features of this sample to a mean square of 1."""
        self.scale = self.scale / self(bispectra).square().mean().sqrt().clamp(min=1e-30)

    def forward(self, bispectra: Tensor) -> Tensor:
        """From `(batch, triangle)` to `(batch, triple)`."""
        first, second, third = self.filters
        products = first[:, :, None, None] * second[:, None, :, None] * third[:, None, None]
        weights = products.new_zeros(len(products), self.input_count + 1)
        weights = weights.index_add(1, self.triangle_of, products.flatten(1))[:, :-1]
        features: Tensor = bispectra @ weights.T * self.scale
        return features
