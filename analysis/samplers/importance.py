"""Posteriors of several parameters by importance sampling about the Laplace approximation.

Draws come from a Student distribution of that shape. Those outside the prior are dropped before
ln L is computed, so its walls cost nothing. If the weights are too uneven, more come from the
moments found so far, and all are weighted by the mixture (Cornuet et al. 2012). Points that fill
the prior are part of the mixture, so that a broad tail or a second peak among them counts.
"""

from functools import cached_property
from typing import Any

import numpy as np
import scipy
from scipy.special import logsumexp, softmax

from cmbforge.analysis.likelihoods import Expandable, LogLikelihood
from cmbforge.analysis.marginals import Estimates
from cmbforge.analysis.samplers import DRAWS
from cmbforge.analysis.samplers.mcmc import EmceeSampler
from cmbforge.analysis.unit_cube import UnitCube, spread
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors

ANCHORS, CANDIDATES, DRAWS_A_ROUND = 1024, 2**14, 768
NEWTON_STEPS, ROUNDS = 5, 8
TAILS = 8  # the Student distribution's degrees of freedom
FLAT_PRECISION = (
    3.0  # stands for a flat prior in the unit cube. Its own, 12, would starve the walls
)
WANTED, FEWEST = 400, 150  # effective draws
CHAINED_MAPS = 4


class ImportanceSampler:
    """A `Sampler` for a likelihood that is `Expandable`. It works in the `UnitCube`.

    The first few maps that it fails on go to emcee.
    """

    capacity = 400

    def __init__(self, likelihood: Expandable, priors: Priors) -> None:
        self.likelihood, self.priors, self.cube = likelihood, priors, UnitCube(priors)
        self.anchors = self.cube.fractions(spread(priors, ANCHORS))

    def __call__(self, statistics: Array) -> Estimates:
        draws = np.array([self._fit(row[None]) for row in statistics])
        failed = np.flatnonzero(np.isnan(draws[:, 0, 0]))[:CHAINED_MAPS]
        if failed.size:
            draws[failed] = EmceeSampler(self.likelihood, self.priors)(statistics[failed]).draws
        return Estimates.of(draws)

    def _fit(self, statistics: Array) -> Array:
        """Draws `(draw, parameter)` for one map, or NaN if too few of them count."""
        places, values = self.anchors, self._on_anchors(statistics)[0]
        start = places[np.argmax(values + self._log_prior(places))]
        centre, shape = self._laplace(statistics, start)
        proposals: list[tuple[Any, int]] = []
        for _ in range(ROUNDS):
            new, tried = self._inside(centre, shape)
            proposals.append((scipy.stats.multivariate_t(centre, shape, TAILS), tried))
            if len(new):
                places = np.vstack([places, new])
                values = np.r_[values, self.likelihood.at(self.cube.points(new))(statistics)[0]]
            prior = self._log_prior(places)
            rates = [each.logpdf(places) + np.log(count) for each, count in proposals]
            weights = softmax(values + prior - logsumexp([prior + np.log(ANCHORS), *rates], axis=0))
            if (effective := 1 / np.sum(weights**2)) >= WANTED:
                break
            centre = weights @ places
            measured = (places - centre).T * weights @ (places - centre)
            shape = measured + shape * min(0.5, len(centre) / effective)
        if not effective >= FEWEST:
            return np.full((DRAWS, len(centre)), np.nan)
        levels = np.random.default_rng(0).permutation(np.arange(DRAWS) + 0.5) / DRAWS
        return self.cube.points(places[weights.cumsum().searchsorted(levels)])

    def _laplace(self, statistics: Array, place: Array) -> tuple[Array, Array]:
        """The peak and covariance of a quadratic ln L, expanded where the walls leave its mass."""
        precision = np.where(self.cube.is_flat, FLAT_PRECISION, 1 / self.cube.variance)
        middle = self.cube.fractions(self.priors.centre)
        for _ in range(NEWTON_STEPS):
            score, information = self.likelihood.expansion(
                statistics, self.cube.points(place[None])
            )
            shape = np.linalg.inv(information[0] + np.diag(precision))
            peak = place + shape @ (score[0] + precision * (middle - place))
            inside, _ = self._inside(peak, shape)
            place = inside.mean(axis=0) if len(inside) else peak.clip(0, 1)
        return peak, shape

    def _inside(self, centre: Array, shape: Array) -> tuple[Array, int]:
        """One round of draws within the cube, and how many were tried to get them."""
        places = centre[:, None] + np.linalg.cholesky(shape) @ self._candidates
        kept = np.flatnonzero((np.abs(places - 0.5) < 0.5).all(axis=0))[:DRAWS_A_ROUND]
        return places[:, kept].T, int(kept[-1]) + 1 if len(kept) == DRAWS_A_ROUND else CANDIDATES

    def _log_prior(self, places: Array) -> Array:
        values: Array = self.cube.log_density(places).sum(axis=-1)
        return values

    @cached_property
    def _on_anchors(self) -> LogLikelihood:
        return self.likelihood.at(self.cube.points(self.anchors))

    @cached_property
    def _candidates(self) -> Array:
        """Quasi-random draws of the standard Student distribution, `(parameter, draw)`."""
        shares = scipy.stats.qmc.Sobol(len(self.priors) + 1, rng=0).random(CANDIDATES).T
        lengths = np.sqrt(scipy.stats.chi2.ppf(shares[0], TAILS) / TAILS)
        draws: Array = scipy.special.ndtri(shares[1:]) / lengths
        return np.ascontiguousarray(draws)
