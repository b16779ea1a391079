"""The estimator of f_NL of Komatsu, Spergel & Wandelt (2005), for one shape or several at once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cmbforge.analysis.bispectrum import whitened_bispectra
from cmbforge.analysis.bounds.fisher import marginal_sigma
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import Array, lmax_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.nongaussian.cubic import CubicForms
from cmbforge.simulations.nongaussian.protocol import BispectrumTables
from cmbforge.simulations.samples import without_lone_axis

_LOST_INFORMATION = 1e-3  # the share of 1/σ² that pruning the radii may cost


@dataclass(frozen=True)
class KSW:
    """f_NL = response⁻¹ (T(a) − a · ⟨∂T/∂a⟩), with T = Σ b (C⁻¹ a)³ / 6 for each shape.

    It takes observed coefficients `(sample, field, mode)`, beam and noise included; a B field and
    any ℓ above the tables' are ignored. As built it is optimal on the full sky with even noise.
    With a mask or uneven noise: give it the `WienerFilter`'s estimate times (S + N) / S, then use
    `with_linear_term` and `calibrated`. Its scatter grows with |f_NL|, beyond a few σ.

    Each amplitude is estimated with all the others free. With only one, no argument or result has
    a shape axis.
    """

    cubic: CubicForms
    linear: Array  # (shape, field, mode): ⟨∂T/∂a⟩
    response: Array  # (shape, shape): the numerators' means at each amplitude of 1
    covariance: Array  # (shape, shape): the inverse Fisher matrix of the full sky
    offset: Array | float = 0.0  # (shape,): the numerators' means on lensed skies at f_NL = 0

    @classmethod
    def build(
        cls, tables: BispectrumTables, transfer: Array | None = None, noise: Array | None = None
    ) -> Self:
        """Prune the radii and refit their weights. The arguments are `fnl_fisher_matrix`'s.

        Raises:
            Withheld: If the Fisher matrix is singular.
        """
        whitening, bispectra = whitened_bispectra(tables, transfer, noise)
        if np.isinf(marginal_sigma(bispectra.fisher())).any():
            raise Withheld("these multipoles cannot tell the shapes apart")
        cubic, response = bispectra.pruned(_LOST_INFORMATION)
        linear = np.zeros((len(response), whitening.shape[1], len(whitening) ** 2))
        return cls(cubic.after(whitening), linear, response, np.linalg.inv(bispectra.fisher()))

    @property
    def fisher_sigma(self) -> Array:
        """On the full sky, with all the radii, `(shape,)`."""
        return without_lone_axis(np.sqrt(self.covariance.diagonal()), 0)

    def __call__(self, coefficients: Array) -> Array:
        """The amplitudes of each sky, `(sample, shape)`."""
        return without_lone_axis(self._estimates(coefficients))

    def with_linear_term(self, gaussian: Iterable[Array]) -> Self:
        """Measure ⟨∂T/∂a⟩ on batches of Gaussian skies that are observed as the data are.

        N skies add 3/N or more to the variance: use a few hundred, and not the ones to estimate.
        """
        total, count = np.zeros(self.linear.shape), 0
        for coefficients in gaussian:
            total += self.cubic.gradient(self._trimmed(coefficients)).sum(axis=0)
            count += len(coefficients)
        if count == 0:
            raise InputError("The linear term has no Gaussian skies: give it a few hundred.")
        return replace(self, linear=total / count)

    def calibrated(self, pairs: Iterable[tuple[Array, Array]]) -> Self:
        """Make the slopes the identity on batches of (a^G, a^NG) that are observed as the data are.

        The noise belongs in a^G alone. The local slope of one sky scatters by about 20%, so 400
        pairs give 1%. Set the linear term first: it takes out some of that scatter.
        """
        each = [self._slopes(gaussian, non_gaussian) for gaussian, non_gaussian in pairs]
        slopes = np.concatenate(each).mean(axis=0) if each else np.zeros((1, 1))
        if not np.linalg.eigvals(slopes).real.min() > 0.01:
            raise InputError(
                "KSW does not respond to f_NL in these skies: "
                "give a few hundred pairs, each a^NG with the a^G that it was made from."
            )
        return replace(self, response=self.response @ slopes)

    def with_lensing_term(self, twins: Iterable[tuple[Array, Array]]) -> Self:
        """Subtract the ISW-lensing bispectrum, as batches of (lensed, unlensed) twins show it.

        Twins share their Gaussian sky and their noise, so little of either stays in the difference.
        """
        shifts = [self._estimates(lensed) - self._estimates(plain) for lensed, plain in twins]
        if not shifts:
            raise InputError("The lensing term has no skies: give it a hundred pairs of twins.")
        return replace(self, offset=self.response @ np.concatenate(shifts).mean(axis=0))

    def slopes(self, gaussian: Array, non_gaussian: Array) -> Array:
        """The derivatives of each sky's estimates at amplitudes of 0, `(sample, shape, shape)`.

        `non_gaussian` is `(sample, shape, field, mode)`, and its shapes lie along the last axis.
        """
        return without_lone_axis(without_lone_axis(self._slopes(gaussian, non_gaussian), 2))

    def _estimates(self, coefficients: Array) -> Array:
        coefficients = self._trimmed(coefficients)
        linear = np.tensordot(coefficients, self.linear, ((1, 2), (1, 2)))
        numerators = self.cubic(coefficients) - linear - self.offset
        estimates: Array = np.linalg.solve(self.response, numerators.T).T
        return estimates

    def _slopes(self, gaussian: Array, non_gaussian: Array) -> Array:
        responses = non_gaussian.reshape(len(gaussian), -1, *gaussian.shape[1:]).swapaxes(0, 1)
        steps = (0.1 * np.linalg.inv(self.covariance).diagonal() ** -0.5).tolist()
        columns = [
            (self._estimates(gaussian + step * own) - self._estimates(gaussian - step * own))
            / (2 * step)
            for step, own in zip(steps, responses, strict=True)
        ]
        return np.stack(columns, axis=2)

    def _trimmed(self, coefficients: Array) -> Array:
        _, fields, modes = self.linear.shape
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
