"""Tables of smooth functions on the unit interval or square, and local interpolation in them."""

from dataclasses import dataclass

import numpy as np

from cmbforge.analysis.chebyshev import chebyshev_nodes, tensor_points
from cmbforge.simulations.conventions import Array

STENCIL = np.arange(6)
LAGRANGE = np.linalg.inv(np.vander(STENCIL - 2.5, increasing=True))


@dataclass(frozen=True)
class Lattice:
    """Chebyshev nodes. They crowd at the edges, where a likelihood such as that of r is steep."""

    size: int
    dimensions: int

    @property
    def shape(self) -> tuple[int, ...]:
        """Of a table."""
        return (self.size,) * self.dimensions

    @property
    def nodes(self) -> Array:
        """Along one axis."""
        return chebyshev_nodes(self.size)

    @property
    def points(self) -> Array:
        """All the nodes, `(point, dimension)`."""
        return tensor_points([self.nodes] * self.dimensions)

    def interpolate(self, tables: Array, positions: Array) -> Array:
        """Each of `(sample, *shape)` on the grid of its own `(sample, dimension, position)`.

        The polynomial is local, so that the huge values far from a peak do not disturb it.
        """
        place = np.arccos(1 - 2 * positions) * self.size / np.pi - 0.5
        first = (np.floor(place).astype(int) - 2).clip(0, self.size - len(STENCIL))
        powers = np.vander((place - first - 2.5).ravel(), len(STENCIL), increasing=True)
        weights = (powers @ LAGRANGE).reshape(*place.shape, -1)
        columns = first[..., None] + STENCIL
        if self.dimensions == 1:
            values: Array = (np.take_along_axis(tables[:, None, None], columns, -1) * weights).sum(
                -1
            )
            return values[:, 0]
        matrices = np.zeros((*place.shape, self.size))
        np.put_along_axis(matrices, columns, weights, axis=-1)
        grids: Array = matrices[:, 0] @ tables @ matrices[:, 1].swapaxes(1, 2)
        return grids
