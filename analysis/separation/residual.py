"""The foregrounds that a blind combination of channels leaves behind."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from cmbforge.analysis.separation.cleaned import Cleaned
from cmbforge.analysis.separation.internal import CLUES, InternalCombination
from cmbforge.analysis.separation.response import Response
from cmbforge.simulations.conventions import Array

FIRST_LEVEL, FIRST_WIDTH = -1.0, 1.0  # of the prior that learning starts from
ROUGHNESS = 0.2  # the relative scatter of one slot's residual about the smooth shape
LEARNING_ROUNDS, NEWTON_STEPS = 30, 12


@dataclass(frozen=True)
class WithResidual:
    """A `Cleaner` that adds to the ILC's noise a residual of unknown height and shape.

    The logarithm of the residual over the noise is a height for each field plus a parabola in ln ℓ.
    Those coefficients have a normal prior, whose mean follows the sky's `CLUES`.
    """

    combination: InternalCombination
    prior: Array
    """As `learn_prior` gives it."""
    signals: Array
    """The CMB's band powers at points that fill its prior, `(point, slot)`."""

    def __call__(self, powers: Array) -> Cleaned:
        """As `Cleaner`."""
        (sky, clues), (trends, shapes) = self.combination(powers), np.split(self.prior, [CLUES])
        usual = sky.noise * np.exp(clues @ trends)
        places, _, costs = _fit(usual, shapes, sky.power, sky.freedom, sky.noise + self.signals)
        place = softmax(-costs) @ places
        residual = usual * np.exp(place @ shapes)
        doubt = (residual * shapes).T
        rough = np.hstack([doubt, np.diag(ROUGHNESS * residual)])
        return Cleaned(sky.power, sky.freedom, sky.noise + residual, rough, doubt @ place)


def learn_prior(
    response: Response, skies: Sequence[tuple[Cleaned, Array]], signals: Array
) -> Array:
    """The likeliest prior of ln(residual / noise), by expectation maximisation.

    Args:
        response: Of the band powers.
        skies: Simulated ones, as the combination leaves them, each with its clues.
        signals: The mean of the CMB in each, `(sky, slot)`.

    Returns:
        `(clue + shape, slot)`: what each clue adds to its mean, and then the shapes that unit
        normals multiply.
    """
    own = np.einsum("slff->sl", response.windows)
    log_ell = own @ np.log(np.arange(own.shape[1]).clip(1)) / own.sum(axis=1)
    log_ell -= np.average(log_ell, weights=response.freedom)
    heights = response.fields == np.unique(response.fields)[:, None]
    shapes = FIRST_WIDTH * np.vstack([heights, log_ell, log_ell**2 / 3])
    trends = np.outer(np.eye(CLUES)[0], np.full(len(own), FIRST_LEVEL))
    power, freedom, noise = np.swapaxes([sky[:3] for sky, _ in skies], 0, 1)
    clues = np.array([clues for _, clues in skies])
    for _ in range(LEARNING_ROUNDS):
        usual = noise * np.exp(clues @ trends)
        places, covariances, _ = _fit(usual, shapes, power, freedom, noise + signals)
        explained = np.linalg.lstsq(clues, places, rcond=1e-3)[0]
        spread = np.cov((places - clues @ explained).T, bias=True) + covariances.mean(axis=0)
        trends, shapes = trends + explained @ shapes, np.linalg.cholesky(spread).T @ shapes
    return np.vstack([trends, shapes])


def _fit(
    usual: Array, shapes: Array, power: Array, freedom: Array, rest: Array
) -> tuple[Array, Array, Array]:
    """The best amount of each shape in ln(residual / `usual`), their covariance, and −ln posterior.

    There is a fit for each row of `rest`, which is the CMB and the noise, `(fit, slot)`.
    """
    places = np.zeros((len(rest), len(shapes)))
    for _ in range(NEWTON_STEPS):
        residual = usual * np.exp(places @ shapes)
        mean = rest + residual
        precision = (2 / freedom + (ROUGHNESS * residual / mean) ** 2) ** -0.5
        slopes = (precision * residual / mean)[:, None] * shapes
        covariances = np.linalg.inv(slopes @ slopes.mT + np.eye(len(shapes)))
        score = np.matvec(slopes, precision * (power / mean - 1)) - places
        steps = np.matvec(covariances, score)
        places += steps / np.abs(steps @ shapes).max(axis=1, keepdims=True).clip(1)
    ratios = (power / mean).clip(1e-12)
    misfits = 2 * precision**2 * (ratios - np.log(ratios) - 1) - 2 * np.log(precision)
    costs = misfits.sum(axis=1) + np.vecdot(places, places)
    return places, covariances, costs / 2
