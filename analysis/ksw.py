"""The estimator of local f_NL of Komatsu, Spergel & Wandelt (2005)."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmbforge.analysis.bispectrum import whitened_filters
from cmbforge.simulations.conventions import Array, lmax_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.nongaussian.fisher import radial_fisher
from cmbforge.simulations.nongaussian.generator import mix
from cmbforge.simulations.nongaussian.grid import GaussLegendreGrid
from cmbforge.simulations.nongaussian.large_grid import LargeGrid, batches, product_grid
from cmbforge.simulations.nongaussian.selection import select_greedily
from cmbforge.simulations.nongaussian.tables import RadialTables

_LOST_INFORMATION = 1e-3  # the share of 1/σ² that pruning the radii may cost


@dataclass(frozen=True)
class KSW:
    """f_NL = Σ_r ∫ (A B² − A ⟨B²⟩ − 2 B ⟨A B⟩) dΩ / response, with A = α C⁻¹ a and B = β C⁻¹ a.

    It takes observed coefficients `(sample, field, mode)`, beam and noise included; a B field and
    any ℓ above the tables' are ignored. As built it is optimal on the full sky with even noise.
    With a mask or uneven noise: give it the `WienerFilter`'s estimate times (S + N) / S, then use
    `with_linear_term` and `calibrated`. Its scatter grows with |f_NL|, beyond a few σ.
    """

    filters: Array  # (ℓ, 2 radius, field): the A filter of each radius, then the B filter
    linear: Array  # (field, mode): the linear term's product with the coefficients
    response: float  # the numerator's mean at f_NL = 1
    fisher_sigma: float  # on the full sky, with all the radii

    @classmethod
    def build(
        cls, tables: RadialTables, transfer: Array | None = None, noise: Array | None = None
    ) -> Self:
        """Prune the radii and refit their weights. The arguments are `fnl_fisher_sigma`'s."""
        whitening, alpha, beta = whitened_filters(tables, transfer, noise)
        fisher = radial_fisher(alpha, beta)
        overlap, total = fisher.sum(axis=1), fisher.sum()
        kept = select_greedily(fisher[None], overlap[None, None] / total**0.5, _LOST_INFORMATION)
        weights = np.linalg.solve(fisher[np.ix_(kept, kept)], overlap[kept])
        # β is of order 1e-5 and A B² would be near the bottom of float32's range.
        scale = np.abs(beta).max()
        pruned = np.concatenate([alpha[..., kept] * weights * scale**2, beta[..., kept] / scale], 2)
        return cls(
            filters=pruned.mT @ whitening,
            linear=np.zeros((alpha.shape[1], len(alpha) ** 2)),
            response=float(weights @ overlap[kept]),
            fisher_sigma=float(total**-0.5),
        )

    def __call__(self, coefficients: Array) -> Array:
        """f_NL of each sky, `(sample,)`."""
        coefficients = self._trimmed(coefficients)
        cubic = np.empty(len(coefficients))
        weights = self._grid().weights
        for batch, a, b in self._filtered_maps(coefficients):
            cubic[batch] = weights @ np.einsum("psr,psr,psr->ps", a, b, b).astype(np.float64)
        estimates: Array = (cubic - np.tensordot(coefficients, self.linear, 2)) / self.response
        return estimates

    def with_linear_term(self, gaussian: Iterable[Array]) -> Self:
        """Measure ⟨B²⟩ and ⟨A B⟩ on batches of Gaussian skies that are observed as the data are.

        N skies add 3/N or more to the variance: use a few hundred, and not the ones to estimate.
        """
        grid = self._grid()
        products = np.zeros((len(grid.weights), self.filters.shape[1]), np.float32)
        for_a, for_b = np.split(products, 2, axis=1)
        count = 0
        for coefficients in gaussian:
            count += len(coefficients)
            for _, a, b in self._filtered_maps(self._trimmed(coefficients)):
                for_a += np.einsum("psr,psr->pr", b, b)
                for_b += 2 * np.einsum("psr,psr->pr", a, b)
        if count == 0:
            raise InputError("The linear term has no Gaussian skies: give it a few hundred.")
        mean_field = grid.analyse(products / np.float32(count))
        linear = mix(self.filters.mT, mean_field[:, None])[:, 0].T
        return replace(self, linear=linear.astype(np.float64))

    def calibrated(self, pairs: Iterable[tuple[Array, Array]]) -> Self:
        """Make the slope 1 on batches of (a^G, a^NG) that are observed as the data are.

        The noise belongs in a^G alone. The slope of one sky scatters by about 20%, so 400 pairs
        give 1%. Set the linear term first: it takes out some of that scatter.
        """
        slopes = [self.slopes(gaussian, non_gaussian) for gaussian, non_gaussian in pairs]
        slope = float(np.concatenate(slopes).mean()) if slopes else 0.0
        if not slope > 0.01:
            raise InputError(
                "KSW does not respond to f_NL in these skies: "
                "give a few hundred pairs, each a^NG with the a^G that it was made from."
            )
        return replace(self, response=self.response * slope)

    def slopes(self, gaussian: Array, non_gaussian: Array) -> Array:
        """The derivative of each sky's estimate with respect to its true f_NL at 0, `(sample,)`."""
        step = 0.1 * self.fisher_sigma
        above, below = self(gaussian + step * non_gaussian), self(gaussian - step * non_gaussian)
        slopes: Array = (above - below) / (2 * step)
        return slopes

    def _grid(self) -> GaussLegendreGrid | LargeGrid:
        lmax = len(self.filters) - 1
        return product_grid(lmax, 3 * lmax)

    def _trimmed(self, coefficients: Array) -> Array:
        fields, modes = self.linear.shape
        if (
            coefficients.ndim != 3
            or coefficients.shape[1] < fields
            or coefficients.shape[2] < modes
        ):
            raise InputError(
                f"KSW was given coefficients of shape {coefficients.shape}: give it "
                f"(sample, {fields}, {modes}), for lmax {lmax_of(self.linear)}."
            )
        return coefficients[:, :fields, :modes].astype(np.float32, copy=False)

    def _filtered_maps(self, coefficients: Array) -> Iterator[tuple[slice, Array, Array]]:
        """A and B, each `(point, sample, radius)`, for one run of samples after another."""
        grid, filters = self._grid(), self.filters.shape[1]
        for batch in batches(len(coefficients), filters * len(grid.weights)):
            filtered = mix(self.filters, coefficients[batch].transpose(2, 0, 1))
            maps = grid.synthesise(filtered.reshape(len(filtered), -1))
            a, b = np.split(maps.reshape(len(maps), -1, filters), 2, axis=2)
            yield batch, a, b
