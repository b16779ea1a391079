"""What the generator, KSW and the bound need to know of the amplitudes that a sky has."""

from typing import Protocol

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.nongaussian.separable import RadialSums
from cmbforge.simulations.nongaussian.tables import RadialTables


class BispectrumTables(Protocol):
    """`RadialTables` for the local shape alone, or `ShapeTables` for any."""

    @property
    def names(self) -> list[str]:
        """Of the amplitudes, in the order of every shape axis."""

    @property
    def lmax(self) -> int:
        """The last multipole."""

    @property
    def spectra(self) -> Array:
        """Unlensed C_ℓ in µK² of T, E or both, `(ℓ, field, field)`."""

    @property
    def bispectra(self) -> RadialSums:
        """In µK³, at amplitudes of 1."""

    @property
    def local(self) -> RadialTables:
        """The tables that a^G and the local a^NG are drawn from."""

    def responses(self, gaussian: Array, local: Array) -> Array:
        """a^NG of each shape in µK, `(sample, shape, field, mode)`.

        Args:
            gaussian: a^G, `(sample, field, mode)`.
            local: The local a^NG that belongs to it, of the same shape.
        """
