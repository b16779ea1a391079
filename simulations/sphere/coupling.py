"""How a mask, uneven noise and the HEALPix grid itself couple the harmonic modes.

Y is the matrix of `synthesise`, from the flattened (field, mode) to the flattened (field, cell).
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from cmbforge.simulations.conventions import Array, cell_count, multipoles
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.legendre import polarisation_profiles, wigner_d
from cmbforge.simulations.sphere.rings import Rings, checked_nside_of, spin_groups

ROUNDING = 1e-12  # of the strongest coupling


@dataclass(frozen=True)
class Block:
    """Modes that couple to one another and to no others."""

    index: Array  # ascending, into the flattened (field, mode)
    matrix: Array


@dataclass(frozen=True)
class Families:
    """Modes by field, m and parity of ℓ, which no symmetry of the grid tells apart.

    One generic mixture of each family shows which other families it couples to, so blocks are
    found without forming the whole matrix.
    """

    of_mode: Array
    """The number of each mode's family."""
    first_modes: Array
    """One member of each family."""
    amounts: Array
    """How much of each mode goes into its family's mixture."""

    @classmethod
    def of(cls, *labels: Array) -> Families:
        """Modes that agree in all these labels, each `(mode,)`, are one family."""
        rows = np.column_stack(labels)
        _, first, family = np.unique(rows, axis=0, return_index=True, return_inverse=True)
        return cls(family, first, np.random.default_rng(0).uniform(1, 2, len(family)))

    def blocks(self, linked: Array) -> list[Array]:
        """The modes of each block, given which mixtures overlap, bool `(family, family)`."""
        count, block = connected_components(linked, directed=False)
        return [np.flatnonzero(block[self.of_mode] == number) for number in range(count)]


def mode_coupling(weights: Array, lmax: int) -> list[Block]:
    """Yᵀ diag(weights) Y in float64, as independent diagonal blocks.

    `weights` is `(field, cell)`: the inverse noise variance, and zero where the sky is masked.
    E and B below ℓ = 2 are in no block. Each symmetry of the weights splits the matrix, and the
    blocks are found from the couplings themselves. With no symmetry, T alone takes
    8 (lmax + 1)⁴ bytes and QU four times that.
    """
    weights = np.asarray(weights, np.float64)
    if weights.ndim != 2 or not np.isfinite(weights).all() or (weights < 0).any():
        raise InputError("The weights are unusable: give finite (field, cell) of zero or more.")
    rings = Rings.of(checked_nside_of(weights.shape[1]))
    blocks = []
    for fields in spin_groups(len(weights)):
        index, profiles, waves = _separated_modes(rings, lmax, fields)
        if index.size == 0:
            continue
        overlaps = _wave_overlaps(rings, lmax, weights[fields])
        parity = multipoles(lmax)[index % (lmax + 1) ** 2] % 2
        families = Families.of(index // (lmax + 1) ** 2, parity, waves[0])
        for members in families.blocks(_linked(families, profiles, waves, overlaps)):
            matrix = _couplings(profiles[:, members], waves[:, members], overlaps)
            blocks.append(Block(index[members], matrix))
    return blocks


def synthesis_matrix(nside: int, lmax: int, field_count: int, mask: Array | None) -> Array:
    """Y itself on the cells that `mask` keeps: float64 `(field × kept cell, field × mode)`."""
    kept = np.ones(cell_count(nside), bool) if mask is None else np.asarray(mask, bool)
    if kept.shape != (cell_count(nside),):
        raise InputError(f"The mask has shape {kept.shape}: give ({cell_count(nside)},).")
    rings = Rings.of(nside)
    row_of_cell = np.cumsum(kept) - 1
    matrix = np.zeros((field_count, kept.sum(), field_count * (lmax + 1) ** 2))
    for fields in spin_groups(field_count):
        index, profiles, waves = _separated_modes(rings, lmax, fields)
        for ring in range(len(rings.length)):
            cells = rings.cells(ring)
            values = rings.waves(ring, lmax + 1)[kept[cells]][:, waves] * profiles[..., ring]
            matrix[fields, row_of_cell[cells[kept[cells]], None], index] = values.swapaxes(0, 1)
    return matrix.reshape(-1, matrix.shape[-1])


def _separated_modes(rings: Rings, lmax: int, fields: slice) -> tuple[Array, Array, Array]:
    """Each mode of T, or of E and B, as a profile in colatitude times a wave in longitude.

    Returns their indices `(mode,)`, their profiles `(map field, mode, ring)`, and the columns of
    `Rings.waves` that they take, `(map field, mode)`.
    """
    ell = multipoles(lmax)
    mode = np.arange(len(ell))
    signed_order = mode - ell * (ell + 1)
    order, imaginary = np.abs(signed_order), signed_order < 0
    wave = 2 * order + imaginary
    index = fields.start * len(mode) + mode
    orders = np.arange(lmax + 1)
    if fields.stop - fields.start == 1:
        return index, wigner_d(orders, 0, lmax, rings.colatitude)[None, order, ell], wave[None]

    steps = np.array(list(polarisation_profiles(orders, lmax + 1, rings.colatitude)))
    direct, crossed = steps[ell - order, :, order].swapaxes(0, 1)
    crossed *= np.where(imaginary, -1, 1)[:, None]  # the factor i, which also swaps the wave
    index = np.concatenate([index, index + len(mode)])
    profiles = np.stack([np.vstack([direct, crossed]), np.vstack([-crossed, direct])])
    waves = np.block([[wave, wave ^ 1], [wave ^ 1, wave]])
    exists = np.tile(ell >= 2, 2)
    return index[exists], profiles[:, exists], waves[:, exists]


def _wave_overlaps(rings: Rings, lmax: int, weights: Array) -> Array:
    """The weighted sum around each ring of every product of waves, `(field, wave, wave, ring)`."""
    overlaps = []
    for ring in range(len(rings.length)):
        waves = rings.waves(ring, lmax + 1)
        overlaps.append((waves.T * weights[:, None, rings.cells(ring)]) @ waves)
    return np.stack(overlaps, axis=-1)


def _couplings(profiles: Array, waves: Array, overlaps: Array) -> Array:
    """Yᵀ diag(weights) Y for these modes, by a sum over rings instead of cells."""
    matrix = np.zeros((waves.shape[1], waves.shape[1]))
    for profile, wave, overlap in zip(profiles, waves, overlaps, strict=True):
        for shared in np.unique(wave):
            rows = np.flatnonzero(wave == shared)
            matrix[rows] += profile[rows] @ (overlap[shared, wave] * profile).T
    return matrix


def _linked(families: Families, profiles: Array, waves: Array, overlaps: Array) -> Array:
    mixtures = np.zeros((len(profiles), len(families.first_modes), profiles.shape[-1]))
    for mixture, profile in zip(mixtures, profiles, strict=True):
        np.add.at(mixture, families.of_mode, families.amounts[:, None] * profile)
    strength = np.abs(_couplings(mixtures, waves[:, families.first_modes], overlaps))
    return np.asarray(strength > ROUNDING * strength.max())
