"""The exact likelihood of a cut sky, or of uneven or correlated noise, at low resolution."""

from math import prod

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from cmbforge.analysis.gaussian.cut_sky import CutSky
from cmbforge.analysis.gaussian.full_sky import FullSky
from cmbforge.analysis.gaussian.sky_spectra import invert
from cmbforge.analysis.likelihoods import LogLikelihood, Withheld, contract
from cmbforge.analysis.samplers.chebyshev import (
    chebyshev_nodes,
    interpolation_weights,
    last_terms,
    tensor_points,
)
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors

OPERATIONS = 6e11  # under a minute on one core
MOST_MAPS = 10_000
NODE_COUNTS = (5, 7, 9, 11, 13, 15, 17, 21, 25, 33, 49, 65)
AIMED_SHIFT = 0.03  # σ, in an estimate, by a cautious reckoning of the interpolation error
TOLERATED_SHIFT = 0.3


class PixelLikelihood:
    """−2 ln L = zᵀ C(θ)⁻¹ z + ln det C(θ),  for the compressed maps z.

    C is factorised once at each Chebyshev node of the prior, for all the maps together. The
    log-determinant and the logarithm of the quadratic form are interpolated between the nodes.
    """

    best_fit = False

    def __init__(self, model: CutSky) -> None:
        self.model = model
        self.priors = model.spectra.priors
        self.valid, self.caveat = model.noise_is_known, None
        if not self.valid:
            self.caveat = "It knows only the variance of the noise maps, not their correlations."
        self.sizes = [len(block.noise) for block in model.blocks]
        self.widths = _posterior_widths(model.information(self.priors.centre), self.priors)
        self.counts = [self._node_count(axis) for axis in range(len(self.widths))]
        self.capacity = self._affordable_maps()

    def measure(self, maps: Array) -> Array:
        return self.model.compress(maps)

    def statistics(self, measurements: Array) -> Array:
        """ln zᵀC⁻¹z at every node, then ln det C at every node."""
        nodes = tensor_points([chebyshev_nodes(count) for count in self.counts])
        quadratic, log_determinant = self.terms(measurements, self._parameters(nodes))
        error = np.log(quadratic) * sum(self.sizes) + log_determinant
        error = error.reshape(-1, *self.counts) / 2
        for axis, name in enumerate(self.priors.names):
            if self._shift(error, axis + 1, self.widths[axis]) > TOLERATED_SHIFT:
                raise Withheld(
                    f"it varies too sharply with {name} to interpolate: narrow the prior"
                )
        return np.hstack([np.log(quadratic), np.broadcast_to(log_determinant, quadratic.shape)])

    def at(self, points: Array) -> LogLikelihood:
        fractions = (points - self.priors.low) / (self.priors.high - self.priors.low)
        weights = interpolation_weights(self.counts, fractions)

        def log_likelihood(statistics: Array) -> Array:
            log_quadratic, log_determinant = np.split(statistics, 2, axis=1)
            quadratic = np.exp(contract(log_quadratic, weights))
            values: Array = -(quadratic + contract(log_determinant, weights)) / 2
            return values

        return log_likelihood

    def terms(self, measurements: Array, points: Array) -> tuple[Array, Array]:
        """zᵀC⁻¹z, `(sample, point)`, and ln det C, `(point,)`, with no interpolation."""
        quadratic = np.zeros((len(measurements), len(points)))
        log_determinant = np.zeros(len(points))
        parts = np.split(measurements, np.cumsum(self.sizes)[:-1], axis=1)
        for block, part in zip(self.model.blocks, parts, strict=True):
            columns = np.asfortranarray(part.T)
            for index, spectra in enumerate(self.model.spectra(points)):
                covariance = block.covariance(spectra).T
                root = cholesky(covariance, lower=True, overwrite_a=True, check_finite=False)
                white = solve_triangular(root, columns, lower=True, check_finite=False)
                quadratic[:, index] += np.einsum("zs,zs->s", white, white)
                log_determinant[index] += 2 * np.log(root.diagonal()).sum()
        return quadratic, log_determinant

    def _parameters(self, fractions: Array) -> Array:
        points: Array = self.priors.low + fractions * (self.priors.high - self.priors.low)
        return points

    def _node_count(self, axis: int) -> int:
        """The fewest nodes that serve for the mean likelihood of a like full-sky experiment."""
        model = self.model.isotropic
        truths = model.spectra.probes[:16]
        for count in NODE_COUNTS:
            points = np.repeat(truths[:, None], count, axis=1)
            points[..., axis] = self._parameters(chebyshev_nodes(count)[:, None])[:, axis]
            values = _rehearsal(model, truths, points, sum(self.sizes))
            if self._shift(values, 1, self.widths[axis]) < AIMED_SHIFT:
                return count
        name = self.priors.names[axis]
        raise Withheld(f"it varies too sharply with {name} to interpolate: narrow the prior")

    @staticmethod
    def _shift(values: Array, axis: int, width: float) -> float:
        """How far, in σ, the last terms of the series of ln L along an axis move an estimate."""
        ripple = np.sqrt(np.nanmean(last_terms(values, axis) ** 2))  # a blank map gives NaN
        return float(ripple * min(1, 2 * values.shape[axis] * width))

    def _affordable_maps(self) -> int:
        shapes = [block.response.shape for block in self.model.blocks]
        a_node = sum(size**2 * (modes + size / 3) for modes, size in shapes)
        a_map = sum(size**2 for size in self.sizes)
        count = min(MOST_MAPS, int((OPERATIONS / prod(self.counts) - a_node) / a_map))
        if count < 100:
            raise Withheld(f"it would take {prod(self.counts)} factorisations of a large matrix")
        return int(round(count, 1 - len(str(count))))


def _posterior_widths(information: Array, priors: Priors) -> Array:
    """Conditional σ as fractions of the prior, and at most the prior's own."""
    widths: Array = (information.diagonal() * (priors.high - priors.low) ** 2 + 12) ** -0.5
    return widths


def _rehearsal(model: FullSky, truths: Array, points: Array, size: int) -> Array:
    """What is interpolated, for the mean skies of `truths` with `size` modes, `(truth, point)`."""
    precision, log_determinant = invert(model.covariance(points))
    ratio = np.einsum("tplij,tlji->tpli", precision, model.covariance(truths)) * model.kept
    total = model.modes @ model.kept.sum(axis=1)
    scaled = np.log(ratio.sum(axis=-1) @ model.modes) + log_determinant @ model.modes / total
    values: Array = scaled * size / 2
    return values
