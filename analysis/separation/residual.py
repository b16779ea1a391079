"""The foregrounds that a blind combination of channels leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from cmbforge.analysis.separation.cleaned import Cleaned, Cleaner
from cmbforge.analysis.separation.response import Response
from cmbforge.simulations.conventions import Array

FIRST_LEVEL, FIRST_WIDTH = -1.0, 1.0  # of the prior that learning starts from
LEARNING_ROUNDS, NEWTON_STEPS = 30, 12


@dataclass(frozen=True)
class WithResidual:
    """A `Cleaner` that adds to another's noise a residual of unknown height and shape.

    The logarithm of the residual over the noise is a height for each field plus a parabola in ln ℓ.
    Those coefficients have a normal prior, and each sky's own bands narrow it.
    """

    cleaner: Cleaner
    prior: Array
    """As `learn_prior` gives it."""
    signals: Array
    """The CMB's band powers at points that fill its prior, `(point, slot)`."""

    def __call__(self, powers: Array) -> Cleaned:
        """As `Cleaner`."""
        sky = self.cleaner(powers)
        places, _, costs = _fit(self.prior, sky.power, sky.freedom, sky.noise, self.signals)
        place = softmax(-costs) @ places
        residual = sky.noise * np.exp(self.prior[0] + place @ self.prior[1:])
        doubt = (residual * self.prior[1:]).T
        return Cleaned(sky.power, sky.freedom, sky.noise + residual, doubt, doubt @ place)


def learn_prior(response: Response, skies: Sequence[Cleaned], signals: Array) -> Array:
    """The likeliest prior of ln(residual / noise), by expectation maximisation.

    Args:
        response: Of the band powers.
        skies: Simulated ones, as the combination leaves them.
        signals: The mean of the CMB in each, `(sky, slot)`.

    Returns:
        `(1 + shape, slot)`: its mean, and then the shapes that unit normals multiply.
    """
    own = np.einsum("slff->sl", response.windows)
    log_ell = own @ np.log(np.arange(own.shape[1]).clip(1)) / own.sum(axis=1)
    log_ell -= np.average(log_ell, weights=response.freedom)
    heights = response.fields == np.unique(response.fields)[:, None]
    shapes = FIRST_WIDTH * np.vstack([heights, log_ell, log_ell**2 / 3])
    prior = np.vstack([np.full(len(own), FIRST_LEVEL), shapes])
    power, freedom, noise = np.swapaxes([sky[:3] for sky in skies], 0, 1)
    for _ in range(LEARNING_ROUNDS):
        places, covariances, _ = _fit(prior, power, freedom, noise, signals)
        spread = np.cov(places.T, bias=True) + covariances.mean(axis=0)
        mean = prior[0] + places.mean(axis=0) @ prior[1:]
        prior = np.vstack([mean, np.linalg.cholesky(spread).T @ prior[1:]])
    return prior


def _fit(
    prior: Array, power: Array, freedom: Array, noise: Array, signals: Array
) -> tuple[Array, Array, Array]:
    """For each of `signals`: the best amount of each shape, their covariance, and −ln posterior."""
    shapes = prior[1:]
    places = np.zeros((len(signals), len(shapes)))
    for _ in range(NEWTON_STEPS):
        residual = noise * np.exp(prior[0] + places @ shapes)
        mean = signals + noise + residual
        slopes = (np.sqrt(freedom / 2) * residual / mean)[:, None] * shapes
        covariances = np.linalg.inv(slopes @ slopes.mT + np.eye(len(shapes)))
        score = np.matvec(slopes, np.sqrt(freedom / 2) * (power / mean - 1)) - places
        steps = np.matvec(covariances, score)
        places += steps / np.abs(steps @ shapes).max(axis=1, keepdims=True).clip(1)
    costs = np.sum(freedom * (power / mean + np.log(mean)), axis=1) + np.vecdot(places, places)
    return places, covariances, costs / 2
