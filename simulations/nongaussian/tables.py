"""The radial functions behind the local bispectrum, and the shells that simulate it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import square_root
from cmbforge.simulations.nongaussian.fisher import radial_fisher
from cmbforge.simulations.nongaussian.selection import select_greedily
from cmbforge.simulations.nongaussian.separable import RadialSums
from cmbforge.simulations.nongaussian.transfer import TransferFunctions
from cmbforge.simulations.spectra.cosmology import Cosmology

_SCALAR_FIELDS = {"T": "T", "QU": "E", "TE": "TE", "TQU": "TE"}
_UNEXPLAINED_POWER = 0.025  # the mean share of C_ℓ that the shells may leave out
_ALPHA_BETA_BETA = np.array([[0, 1, 1]])


@dataclass(frozen=True)
class RadialTables:
    """The `BispectrumTables` of the local shape alone. Lengths are in Mpc.

    With g_ℓ(k) the transfer function in µK, α_ℓ(r) = (2/π) ∫ k² g_ℓ j_ℓ(kr) dk, and β_ℓ(r) has a
    further factor P_Φ(k). The field axis holds T, E, or both: scalar modes make no B.
    """

    fields: str  # "T", "QU", "TE" or "TQU"
    spectra: Array  # (ℓ, field, field): unlensed C_ℓ in µK²
    radii: Array  # (radius,)
    volumes: Array  # (radius,): r² dr
    alpha: Array  # (ℓ, field, radius)
    beta: Array  # (ℓ, field, radius)
    shells: Array  # (shell,): the radii, by index, on which Φ is drawn
    shell_roots: Array  # (ℓ, shell, shell): R with R Rᵀ the covariance of Φ_ℓm on the shells
    shell_weights: Array  # (ℓ, field, shell): the best linear prediction of a_ℓm from those Φ_ℓm
    residual_roots: Array  # (ℓ, field, field): R for what that prediction misses
    square_weights: Array  # (ℓ, field, shell): α r² dr on the shells, which make a^NG from Φ²

    @property
    def lmax(self) -> int:
        """The last multipole of the tables."""
        return len(self.spectra) - 1

    @property
    def names(self) -> list[str]:
        """As `BispectrumTables.names`."""
        return ["fnl"]

    @property
    def bispectra(self) -> RadialSums:
        """As `BispectrumTables.bispectra`."""
        legs = np.stack([self.alpha, self.beta], axis=2)
        return RadialSums(legs, _ALPHA_BETA_BETA, self.volumes[None, None])

    @property
    def local(self) -> Self:
        """As `BispectrumTables.local`."""
        return self

    def responses(self, gaussian: Array, local: Array) -> Array:
        """As `BispectrumTables.responses`."""
        return local[:, None]

    @classmethod
    def compute(
        cls,
        cosmology: Cosmology,
        lmax: int,
        fields: str,
        *,
        advance: Callable[[], None] = lambda: None,
    ) -> Self:
        """Run CAMB and choose the shells, after Elsner & Wandelt (2009).

        It takes seconds, or minutes at an lmax of thousands. `advance` is called as each of the
        lmax + 1 multipoles is done.
        """
        scalar = scalar_fields(fields)
        if lmax < 2:
            raise InputError(f"A sky with lmax {lmax} is empty: use an lmax of at least 2.")
        transfer = TransferFunctions.compute(cosmology, lmax, scalar)
        spectra = transfer.spectra()
        radii, volumes = _radial_quadrature(transfer)
        alpha, beta, shells = _project(transfer, spectra, radii, advance)

        covariance = np.stack(
            [_covariance(transfer, bessel) for bessel in transfer.bessel_functions(radii[shells])]
        )
        covariance[0] = 0  # the monopole of Φ cannot be observed, and its variance diverges
        weights = beta[..., shells] @ np.linalg.pinv(covariance, rcond=1e-9, hermitian=True)
        explained = weights @ covariance @ weights.mT
        return cls(
            fields=fields,
            spectra=spectra,
            radii=radii,
            volumes=volumes,
            alpha=alpha,
            beta=beta,
            shells=shells,
            shell_roots=square_root(covariance),
            shell_weights=weights,
            residual_roots=square_root(spectra - explained),
            square_weights=_square_weights(weights, spectra, alpha * volumes, beta, shells),
        )

    def arrays(self) -> dict[str, Array]:
        """Numeric arrays that `from_arrays` turns back into these tables."""
        return vars(self) | {"fields": np.frombuffer(self.fields.encode(), np.uint8)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """The tables that `arrays` saved, with no call to CAMB."""
        loaded = {name: np.asarray(value) for name, value in arrays.items()}
        return cls(loaded.pop("fields").tobytes().decode(), **loaded)


def scalar_fields(fields: str) -> str:
    """Those of T and E that maps of these fields show.

    Raises:
        InputError: For unknown fields.
    """
    if fields not in _SCALAR_FIELDS:
        raise InputError(
            f"There are no f_NL skies of {fields!r}: use one of {', '.join(_SCALAR_FIELDS)}."
        )
    return _SCALAR_FIELDS[fields]


def _radial_quadrature(transfer: TransferFunctions) -> tuple[Array, Array]:
    """Radii and their r² dr: a midpoint rule whose step shrinks smoothly at last scattering."""
    r = np.linspace(0, transfer.horizon + 600, 30_000)
    per_mpc = 1 / 60 + 1 / 4 / (1 + ((r - transfer.last_scattering) / 250) ** 2)
    count = np.cumsum(per_mpc) * r[1]
    radii = np.interp(np.arange(0.5, count[-1]), count, r)
    return radii, radii**2 / np.interp(radii, r, per_mpc)


def _project(
    transfer: TransferFunctions, spectra: Array, radii: Array, advance: Callable[[], None]
) -> tuple[Array, Array, Array]:
    """α and β at every radius, and the few radii whose Φ explains most of every C_ℓ."""
    lmax = len(spectra) - 1
    sampled = np.union1d(np.geomspace(2, lmax, 12).round(), np.linspace(2, lmax, 12).round())
    alpha, beta, covariances, targets = [], [], [], []
    for ell, bessel in enumerate(transfer.bessel_functions(radii)):
        response = transfer.response[ell] * transfer.measure
        alpha.append(response @ bessel.T)
        beta.append((response * transfer.power) @ bessel.T)
        if ell in sampled:
            covariances.append(_covariance(transfer, bessel))
            targets.append(np.linalg.solve(np.linalg.cholesky(spectra[ell]), beta[ell]))
        advance()
    shells = select_greedily(np.stack(covariances), np.stack(targets), _UNEXPLAINED_POWER)
    return np.stack(alpha), np.stack(beta), shells


def _square_weights(
    weights: Array, spectra: Array, alpha: Array, beta: Array, shells: Array
) -> Array:
    """`weights`, rescaled so that a few shells give the bispectrum of the whole radial integral.

    At each ℓ they are made to obey ∫ r² α β dr = C_ℓ, which sets the squeezed triangles. One
    factor on them all then fits their bispectrum to the true one, by least squares.
    """
    on_shells = beta[..., shells]
    weights = spectra @ np.linalg.pinv(weights @ on_shells.mT, hermitian=True) @ weights
    whitening = np.linalg.pinv(square_root(spectra), hermitian=True)
    alphas, betas = np.concatenate([weights, alpha], 2), np.concatenate([on_shells, beta], 2)
    legs = np.stack([whitening @ alphas, whitening @ betas], axis=2)
    fisher = radial_fisher(legs, _ALPHA_BETA_BETA, rows=len(shells))[0, :, 0]
    with_itself, with_truth = np.split(fisher, [len(shells)], axis=1)
    fitted: Array = weights * with_truth.sum() / with_itself.sum()
    return fitted


def _covariance(transfer: TransferFunctions, bessel: Array) -> Array:
    """D_ℓ(r, r') = (2/π) ∫ k² P_Φ j_ℓ(kr) j_ℓ(kr') dk, the covariance of Φ_ℓm between radii."""
    scaled = bessel * np.sqrt(transfer.measure * transfer.power)
    covariance: Array = scaled @ scaled.T
    return covariance
