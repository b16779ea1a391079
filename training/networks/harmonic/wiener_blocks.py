"""Wiener's matrices (G + S⁻¹)⁻¹, with G = YᵀN⁻¹Y, for one set of coupled modes."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, inv, solve_triangular
from scipy.linalg.lapack import dpstrf

from cmbforge.simulations.conventions import Array
from cmbforge.training.networks.harmonic.blocks import SharedBlock

FAINT = 1e-3  # the signal-to-noise variance below which a mixture of modes is left out


@dataclass(frozen=True)
class CoupledModes:
    """The modes' numbers, G `(mode, mode)`, and √S `(weighting, mode)`, which may hold zeros."""

    index: Array
    coupling: Array
    roots: Array

    def square(self) -> SharedBlock:
        """The matrices themselves, which act on a map's projection p = YᵀN⁻¹d."""
        matrices = np.empty((len(self.roots), *self.coupling.shape), np.float32)
        for matrix, root in zip(matrices, self.roots, strict=True):
            scale = np.outer(root, root)
            matrix[:] = scale * inv(scale * self.coupling + np.eye(len(root)))
        return SharedBlock(self.index, self.index, matrices)

    def factored(self) -> tuple[SharedBlock, SharedBlock]:
        """The same in two steps: one in double precision that all share, and a narrow one each.

        A mask lowers the rank of G, and as many entries of p as that rank fix all the others. With
        G = L Lᵀ, and T the rows of L at those entries, the first step gives z = T⁻¹p. That is Lᵀ
        times the coefficients plus noise of unit variance, and unlike p it can be rounded with no
        harm to the modes that the mask all but hides. The second step is S L (LᵀS L + 1)⁻¹.
        """
        factor, pivots, rank, _ = dpstrf(self.coupling, FAINT / self.roots.max() ** 2, lower=True)
        order = pivots - 1  # LAPACK counts from 1
        lower, identity = np.tril(factor[:, :rank]), np.eye(rank)
        matrices = np.empty((len(self.roots), *lower.shape), np.float32)
        for matrix, root in zip(matrices, self.roots[:, order], strict=True):
            response = lower.T * root
            matrix[:] = (cho_solve(cho_factor(response @ response.T + identity), response) * root).T
        rows, read = self.index[order], self.index[order[:rank]]
        shared = solve_triangular(lower[:rank], identity, lower=True)
        return SharedBlock(read, read, shared[None]), SharedBlock(rows, read, matrices)
