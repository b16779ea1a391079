"""Fill the masked sky smoothly, so that the mask's edges do not spill power to other scales."""

from typing import Self

import numpy as np
import scipy

from cmbforge.simulations.conventions import Array, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere import lazy_healpy as hp

_MAPS_PER_SOLVE = 32


class Inpainter:
    """Diffusive inpainting: each masked cell becomes the mean of its neighbours.

    This is the state that repeated averaging tends to, found at once as a sparse Laplace problem
    that is factorised once for the mask. It is linear in the kept cells, so a Gaussian sky stays
    Gaussian. Q and U are each filled as a scalar, which is poor for a hole on a pole.
    """

    def __init__(self, mask: Array) -> None:
        self._mask = np.asarray(mask, dtype=bool)
        if not self._mask.any():
            raise InputError("The mask keeps no sky to inpaint from: use one that keeps some.")
        self._holes = np.flatnonzero(~self._mask)
        if self._holes.size == 0:
            return
        neighbours = hp.get_all_neighbours(nside_of(self._mask), self._holes, nest=True).T
        exists = neighbours >= 0
        links = scipy.sparse.csc_array(
            (np.ones(exists.sum()), (np.nonzero(exists)[0], neighbours[exists])),
            shape=(len(self._holes), len(self._mask)),
        )
        laplacian = scipy.sparse.diags_array(links.sum(axis=1)) - links[:, self._holes]
        self._rim = np.flatnonzero(self._mask & (links.sum(axis=0) > 0))
        self._rim_links = links[:, self._rim].tocsr()
        self._factors = scipy.sparse.linalg.splu(
            laplacian.tocsc(), permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True}
        )

    def __call__(self, maps: Array) -> Array:
        """A float32 copy of `(..., cell)` with the holes filled. What they held is never read."""
        if maps.shape[-1] != len(self._mask):
            raise InputError(
                f"The maps have nside {nside_of(maps)} and the mask has {nside_of(self._mask)}: "
                "bring them to one resolution."
            )
        filled = np.array(maps, dtype=np.float32, order="C")
        if self._holes.size == 0:
            return filled
        rows = filled.reshape(-1, len(self._mask))
        for start in range(0, len(rows), _MAPS_PER_SOLVE):
            block = rows[start : start + _MAPS_PER_SOLVE]
            block[:, self._holes] = self._factors.solve(self._rim_links @ block[:, self._rim].T).T
        return filled

    def __reduce__(self) -> tuple[type[Self], tuple[Array]]:
        """SuperLU's factors cannot be pickled, so a copy factorises again."""
        return type(self), (self._mask,)
