"""The bispectra of any shapes, and the cubic forms that put them into a sky."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Self

import numpy as np
import scipy

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import mix, square_root
from cmbforge.simulations.nongaussian.cubic import CubicForms
from cmbforge.simulations.nongaussian.separable import RadialSums
from cmbforge.simulations.nongaussian.shapes import LOCAL, Shape
from cmbforge.simulations.nongaussian.tables import RadialTables, scalar_fields
from cmbforge.simulations.nongaussian.transfer import TransferFunctions
from cmbforge.simulations.spectra.cosmology import Cosmology

_LOST_INFORMATION = 3e-4  # what the generator's few terms may miss of the bispectra
_TILT = (
    0.25  # in that fit each mode is weighted by ℓ to minus this, or large scales would not count
)
_REACH = 3  # horizons: at ℓ = 2 the integrand falls as r⁻⁷ beyond the first
_CYCLES = 100  # k (r − horizon) at which a wavenumber no longer counts outside the horizon


@dataclass(frozen=True)
class ShapeTables:
    """`BispectrumTables` for any shapes.

    A shape's squeezed limit is drawn as Φ², like the local shape. The rest of it is drawn after
    Smith & Zaldarriaga (2011), as a^NG = C ∂T/∂a / 3 with T = Σ b (C⁻¹ a^G)³ / 6. For the squeezed
    triangles that would add power to the quadrupole, which a network could read.
    """

    local: RadialTables
    names: list[str]
    bispectra: RadialSums
    squeezed: Array
    """`Shape.squeezed` of each, `(shape,)`."""
    remainders: CubicForms
    """T of what that leaves of each shape."""

    @classmethod
    def compute(
        cls,
        cosmology: Cosmology,
        lmax: int,
        fields: str,
        shapes: Mapping[str, Shape],
        *,
        fineness: int = 1,
        advance: Callable[[], None] = lambda: None,
    ) -> Self:
        """Run CAMB, and fit the generator's terms.

        Args:
            cosmology: "wmap5", "planck2018", or CAMB's parameters as changes to the latter.
            lmax: The highest multipole.
            fields: "T", "QU", "TE" or "TQU".
            shapes: By the name of the amplitude.
            fineness: It multiplies the density of the radii and of the wavenumbers.
            advance: It is called 2 (lmax + 1) times.

        Raises:
            InputError: If one shape is a sum of the others, so that no sky can tell them apart.
        """
        kinds = sorted(
            {powers for shape in [LOCAL, *shapes.values()] for powers in shape.symmetric}
        )
        factors, of_local = (
            np.array([[shape.symmetric.get(kind, 0) for kind in kinds] for shape in some])
            for some in (shapes.values(), [LOCAL])
        )
        if np.linalg.matrix_rank(factors, rtol=1e-6) < len(shapes):
            raise InputError(
                f"Of the shapes of {', '.join(shapes)}, one is a sum of the others: leave it out."
            )
        local = RadialTables.compute(cosmology, lmax, fields, advance=advance)
        transfer = TransferFunctions.compute(cosmology, lmax, scalar_fields(fields), fineness)
        radii, volumes = _radial_quadrature(transfer, fineness)
        powers, legs_of = np.unique(kinds, return_inverse=True)
        legs = _project(transfer, powers, radii, advance)
        bispectra = RadialSums(legs, legs_of, factors[..., None] * volumes)

        squeezed = np.array([shape.squeezed for shape in shapes.values()])
        left = replace(
            bispectra, weights=(factors - squeezed[:, None] * of_local)[..., None] * volumes
        )
        whitening = np.linalg.pinv(square_root(local.spectra), hermitian=True)
        tilt = np.arange(lmax + 1).clip(1)[:, None, None] ** -_TILT
        forms, _ = left.through(tilt * whitening).pruned(_LOST_INFORMATION)
        return cls(local, list(shapes), bispectra, squeezed, forms.after(whitening / tilt))

    @property
    def spectra(self) -> Array:
        """As `BispectrumTables.spectra`."""
        return self.local.spectra

    @property
    def lmax(self) -> int:
        """As `BispectrumTables.lmax`."""
        return self.local.lmax

    def responses(self, gaussian: Array, local: Array) -> Array:
        """As `BispectrumTables.responses`."""
        responses = self.squeezed.astype(np.float32)[:, None, None] * local[:, None]
        fields = self.spectra.shape[-1]
        gradient = self.remainders.gradient(gaussian[:, :fields])
        added = mix(self.spectra / 3, gradient.reshape(-1, *gradient.shape[2:]).transpose(2, 0, 1))
        responses[:, :, :fields] += added.transpose(1, 2, 0).reshape(gradient.shape)
        return responses

    def arrays(self) -> dict[str, Array]:
        """Numeric arrays that `from_arrays` turns back into these tables."""
        groups = {
            "local": self.local.arrays(),
            "bispectra": asdict(self.bispectra),
            "remainders": asdict(self.remainders),
        }
        flat = {f"{group}/{name}": a for group, own in groups.items() for name, a in own.items()}
        return flat | {"squeezed": self.squeezed}

    @classmethod
    def from_arrays(cls, names: list[str], arrays: Mapping[str, Array]) -> Self:
        """The tables that `arrays` saved, for amplitudes of these names, with no call to CAMB."""

        def group(prefix: str) -> dict[str, Array]:
            return {k.removeprefix(prefix): arrays[k] for k in arrays if k.startswith(prefix)}

        local, bispectra = (
            RadialTables.from_arrays(group("local/")),
            RadialSums(**group("bispectra/")),
        )
        return cls(local, names, bispectra, arrays["squeezed"], CubicForms(**group("remainders/")))


def _radial_quadrature(transfer: TransferFunctions, fineness: int) -> tuple[Array, Array]:
    """Radii and their r² dr. Only α ends at the horizon, so they go on, ever further apart."""
    r = np.linspace(0, _REACH * transfer.horizon, 100_000)
    outside, from_surface = (r - transfer.horizon).clip(0), r - transfer.last_scattering
    per_mpc = fineness * (1 / 120 / (1 + outside / 1000) + 1 / 8 / (1 + (from_surface / 250) ** 2))
    count = scipy.integrate.cumulative_trapezoid(per_mpc, r, initial=0)
    radii = np.interp(np.arange(0.5, count[-1]), count, r)
    return radii, radii**2 / np.interp(radii, r, per_mpc)


def _project(
    transfer: TransferFunctions, powers: Array, radii: Array, advance: Callable[[], None]
) -> Array:
    """(2/π) ∫ k² P_Φ^(power/3) g_ℓ j_ℓ(kr) dk, `(ℓ, field, power, radius)`.

    A sharp end in k would ring at every radius, faster than the radii can follow. The terms of a
    shape cancel so closely that this would move σ by several percent, so both ends are smooth.
    """
    k = transfer.wavenumbers
    window = np.sin(np.pi / 2 * (3 - 3 * k / k[-1]).clip(max=1)) ** 2
    window = window * np.exp(-((np.outer((radii - transfer.horizon).clip(0), k) / _CYCLES) ** 4))
    measures = transfer.measure * transfer.power ** (powers[:, None] / 3)
    legs = []
    for response, bessel in zip(transfer.response, transfer.bessel_functions(radii), strict=True):
        legs.append((response[:, None] * measures) @ (bessel * window).T)
        advance()
    return np.stack(legs)
