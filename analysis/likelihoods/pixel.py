"""The exact likelihood of a cut sky, or of uneven or correlated noise, at low resolution."""

from math import prod

import numpy as np
from scipy.linalg import cholesky, eigh, solve_triangular

from cmbforge.analysis.chebyshev import (
    chebyshev_nodes,
    interpolation_weights,
    last_terms,
    tensor_points,
)
from cmbforge.analysis.gaussian.cut_sky import Compression, CutSky
from cmbforge.analysis.gaussian.full_sky import FullSky
from cmbforge.analysis.gaussian.sky_spectra import invert
from cmbforge.analysis.likelihoods import TOLERATED_LOSS, LogLikelihood, contract
from cmbforge.analysis.unit_cube import UnitCube
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import Array

OPERATIONS = 6e11  # under a minute on one core
NUISANCE_ALLOWANCE = 3  # times as many, where there are nuisances to sum over
MOST_MAPS = 10_000
NODE_COUNTS = (5, 7, 9, 11, 13, 15, 17, 21, 25, 33, 49, 65)
AIMED_SHIFT = 0.03  # σ, in an estimate, by a cautious reckoning of the interpolation error
TOLERATED_SHIFT = 0.3


class PixelLikelihood:
    """−2 ln L = zᵀ C(θ)⁻¹ z + ln det C(θ),  for the compressed maps z.

    C is factorised once at each Chebyshev node of the prior, for all the maps together. The
    log-determinant and the logarithm of the quadratic form are interpolated between the nodes.
    All the nodes of an unknown noise level share one eigendecomposition.
    """

    best_fit = False

    def __init__(self, model: CutSky) -> None:
        self.model = model
        self.priors, self.cube = model.spectra.priors, model.spectra.cube
        self.valid = model.noise_is_known
        self.sizes = [len(block.noise) for block in model.blocks]
        self.size = sum(self.sizes) + (int(model.spare.counts.sum()) if model.spare else 0)
        information = model.information(self.priors.centre)
        self.widths = _posterior_widths(information, self.cube)
        self.caveat = _unused_noise(model, information)
        self.counts = [self._node_count(axis) for axis in range(len(self.widths))]
        self.capacity = self._affordable_maps()

    def measure(self, maps: Array) -> Array:
        """The compressed maps."""
        return self.model.compress(maps)

    def statistics(self, measurements: Array) -> Array:
        """ln zᵀC⁻¹z at every node, then ln det C at every node."""
        nodes = tensor_points([chebyshev_nodes(count) for count in self.counts])
        quadratic, log_determinant = self.terms(measurements, self.cube.points(nodes))
        error = np.log(quadratic) * self.size + log_determinant
        error = error.reshape(-1, *self.counts) / 2
        for axis, name in enumerate(self.priors.names):
            if self._shift(error, axis + 1, self.widths[axis]) > TOLERATED_SHIFT:
                raise Withheld(
                    f"it varies too sharply with {name} to interpolate: narrow the prior"
                )
        return np.hstack([np.log(quadratic), np.broadcast_to(log_determinant, quadratic.shape)])

    def at(self, points: Array) -> LogLikelihood:
        """As `Likelihood.at`."""
        weights = interpolation_weights(self.counts, self.cube.fractions(points))

        def log_likelihood(statistics: Array) -> Array:
            log_quadratic, log_determinant = np.split(statistics, 2, axis=1)
            quadratic = np.exp(contract(log_quadratic, weights))
            values: Array = -(quadratic + contract(log_determinant, weights)) / 2
            return values

        return log_likelihood

    def terms(self, measurements: Array, points: Array) -> tuple[Array, Array]:
        """zᵀC⁻¹z, `(sample, point)`, and ln det C, `(point,)`, at the nodes."""
        spectra, spare = self.model.spectra, self.model.spare
        rows = points.reshape(-1, self.counts[-1] if spectra.noise_varies else 1, points.shape[1])
        quadratic = np.zeros((len(measurements), *rows.shape[:2]))
        log_determinant = np.zeros(rows.shape[:2])
        *parts, rest = np.split(measurements, np.cumsum(self.sizes), axis=1)
        each = list(zip(spectra(rows[:, 0]), spectra.noise_excess(rows), strict=True))
        for block, part in zip(self.model.blocks, parts, strict=True):
            columns = np.asfortranarray(part.T)
            for index, (sky, excesses) in enumerate(each):
                form, logarithm = _block_terms(block, columns, sky, excesses)
                quadratic[:, index] += form
                log_determinant[index] += logarithm
        if spare:
            inverse, logarithm = spare.terms(spectra, rows)
            quadratic += rest[..., None] * inverse[..., 0]
            log_determinant += logarithm
        return quadratic.reshape(len(measurements), -1), log_determinant.ravel()

    def _node_count(self, axis: int) -> int:
        """The fewest nodes that serve for the mean likelihood of a like full-sky experiment."""
        model = self.model.isotropic
        truths = model.spectra.probes[:16]
        for count in NODE_COUNTS:
            points = np.repeat(truths[:, None], count, axis=1)
            points[..., axis] = self.cube.points(chebyshev_nodes(count)[:, None])[:, axis]
            values = _rehearsal(model, truths, points, self.size)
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
        spectra, nodes, budget = self.model.spectra, prod(self.counts), OPERATIONS
        if spectra.noise_varies:
            nodes //= self.counts[-1]
            a_node, a_map = a_node + 5 * sum(size**3 for size in self.sizes), 2 * a_map
        if len(spectra.priors) > len(spectra.estimated):
            budget *= NUISANCE_ALLOWANCE
        count = min(MOST_MAPS, int((budget / nodes - a_node) / a_map))
        if count < 100:
            raise Withheld(f"it would take {nodes} factorisations of a large matrix")
        return int(round(count, 1 - len(str(count))))


def _block_terms(
    block: Compression, columns: Array, spectra: Array, excesses: Array
) -> tuple[Array, Array]:
    """zᵀC⁻¹z of `(z, sample)`, `(sample, level)`, and ln det C, at ascending noise levels."""
    covariance = block.covariance(spectra, excesses[0]).T
    root = cholesky(covariance, lower=True, check_finite=False)
    log_determinant = 2 * np.log(root.diagonal()).sum()
    if block.adjustable is None:
        white = solve_triangular(root, columns, lower=True, check_finite=False)
        return np.einsum("zs,zs->s", white, white)[:, None], log_determinant
    shares, axes = eigh(block.adjustable, covariance, check_finite=False)
    variances = 1 + np.outer(shares, excesses - excesses[0])
    return (columns.T @ axes) ** 2 @ (1 / variances), log_determinant + np.log(variances).sum(0)


def _unused_noise(model: CutSky, information: Array) -> str | None:
    """The caveat if the modes with no signal are left out, and might have been of help."""
    spectra = model.spectra
    if model.spare or not spectra.noise_varies:
        return None
    certain = information.copy()
    certain[-1, :-1] = certain[:-1, -1] = 0
    loss = spectra.loss(*map(spectra.without_nuisances, (information, certain)))
    if loss <= TOLERATED_LOSS:
        return None
    return (
        "It measures the noise level only on the modes that hold signal, "
        f"and so may miss up to {loss:.0%} of the information."
    )


def _posterior_widths(information: Array, cube: UnitCube) -> Array:
    """Conditional σ as fractions of the prior, and at most the prior's own."""
    precision = information.diagonal() + cube.information
    widths: Array = precision**-0.5 / cube.stretch(cube.priors.centre)
    return widths


def _rehearsal(model: FullSky, truths: Array, points: Array, size: int) -> Array:
    """What is interpolated, for the mean skies of `truths` with `size` modes, `(truth, point)`."""
    precision, log_determinant = invert(model.covariance(points))
    ratio = np.einsum("tplij,tlji->tpli", precision, model.covariance(truths)) * model.kept
    total = model.modes @ model.kept.sum(axis=1)
    scaled = np.log(ratio.sum(axis=-1) @ model.modes) + log_determinant @ model.modes / total
    values: Array = scaled * size / 2
    return values
