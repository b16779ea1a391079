"""What the filter needs of a transform between the harmonics and the cells that a mask keeps."""

from typing import Protocol

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.sphere.ring_sums import Tensor


class KeptSky(Protocol):
    """The synthesis Y, with coefficients in a layout of its own for as long as a solve lasts.

    That layout is `(slot, part, row, sample)`, where a row is channel × field. Maps are
    `(sample, row, cell)`, and coefficients in the usual layout `(sample, row, mode)`.
    """

    multipoles: Array
    """The ℓ of each slot. A slot that is only padding has ℓ > lmax, and must hold zero."""

    def pack(self, coefficients: Tensor) -> Tensor:
        """From the usual layout to its own."""

    def unpack(self, packed: Tensor) -> Tensor:
        """From its own layout to the usual one."""

    def project(self, maps: Tensor) -> Tensor:
        """Yᵀ times maps that are zero where the sky is cut."""

    def arrange(self, weights: Array) -> Tensor:
        """The weights `(row, cell)` as `couple` takes them."""

    def couple(self, packed: Tensor, weights: Tensor) -> Tensor:
        """Yᵀ diag(weights) Y times the coefficients, which it may overwrite."""
