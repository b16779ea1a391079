"""The accuracy and calibration of one estimator of one parameter, with standard errors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from cmbforge.analysis.marginals import Estimates
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.priors import Priors

BINS = 10
FEWEST_MAPS = 3

Score = tuple[float, float]
"""A value and its standard error. Either is NaN where it is undefined."""
UNDEFINED: Score = (np.nan, np.nan)


def average(values: Array | None) -> Score:
    """The mean of `(sample,)`."""
    if values is None or len(values) < FEWEST_MAPS:
        return UNDEFINED
    return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))


def root_mean_square(values: Array) -> Score:
    """The rms of `(sample,)`."""
    square, error = average(values**2)
    return square**0.5, error / (2 * square**0.5) if square else 0.0


def scatter(values: Array) -> Score:
    """The standard deviation of `(sample,)`."""
    if len(values) < FEWEST_MAPS:
        return UNDEFINED
    return root_mean_square((values - values.mean()) * np.sqrt(len(values) / (len(values) - 1)))


def ratio(numerators: Array, denominators: Array) -> Score:
    """The ratio of two means over the same maps."""
    if len(numerators) < FEWEST_MAPS or denominators.mean() == 0:
        return UNDEFINED
    value = float(numerators.mean() / denominators.mean())
    return value, average((numerators - value * denominators) / denominators.mean())[1]


def straight_line(truth: Array, estimate: Array) -> tuple[Score, Score]:
    """The slope and intercept of estimate against truth."""
    values, covariance = line_fit(truth, estimate)
    slope, intercept = zip(values.tolist(), np.sqrt(np.diag(covariance)).tolist(), strict=True)
    return slope, intercept


def line_fit(truth: Array, estimate: Array) -> tuple[Array, Array]:
    """(a, b) of y = a x + b, and a covariance that is robust to uneven scatter."""
    if len(truth) < FEWEST_MAPS or np.ptp(truth) == 0:
        return np.full(2, np.nan), np.full((2, 2), np.nan)
    leverage = (truth - truth.mean()) / truth.var()
    slope = float(np.mean(leverage * (estimate - estimate.mean())))
    intercept = float(estimate.mean() - slope * truth.mean())
    residual = estimate - slope * truth - intercept
    influences = np.array([leverage, 1 - truth.mean() * leverage]) * residual
    return np.array([slope, intercept]), np.cov(influences) / len(truth)


def scatter_over_slope(truth: Array, estimate: Array) -> Score:
    """The scatter once shrinkage towards the prior is undone: the figure to set beside Fisher."""
    slope, _ = straight_line(truth, estimate)
    return _over_slope(estimate - slope[0] * truth, *slope)


def paired_scatter_over_slope(below: Array, above: Array, separation: float) -> Score:
    """The same from each sky at two nearby true values, which gives the slope almost exactly."""
    return _over_slope((above + below) / 2, *average((above - below) / separation))


def joint_scatter_over_slope(nearby: Array, separations: Array) -> list[Score]:
    """`paired_scatter_over_slope` of each parameter, to set beside its marginal Fisher σ.

    It is that of the combination of the estimates that responds to no other parameter.

    Args:
        nearby: The estimates with each parameter in turn below and above one point,
            `(sample, side, moved parameter, parameter)`.
        separations: Between the two sides, `(parameter,)`.
    """
    below, above = nearby.swapaxes(0, 1) / separations
    unmixing = np.linalg.pinv((above - below).mean(axis=0))
    # Each combination keeps its own estimate's sign, so that a falling estimate gets no score.
    unmixing *= np.sign(unmixing.diagonal())
    return [
        paired_scatter_over_slope(below[:, n] @ unmixing[:, n], above[:, n] @ unmixing[:, n], size)
        for n, size in enumerate(separations)
    ]


def _over_slope(residuals: Array, slope: float, slope_error: float) -> Score:
    if not slope > 3 * slope_error:
        return UNDEFINED
    width, error = scatter(residuals)
    return width / slope, float(np.hypot(error, width * slope_error / slope) / slope)


def flat(scores: Mapping[str, Score]) -> dict[str, float]:
    """Each value under its name, and its error under `<name>_error`."""
    return {
        key: number
        for name, score in scores.items()
        for key, number in zip((name, f"{name}_error"), score, strict=True)
    }


def plain(value: Any) -> Any:
    """For JSON: lists for arrays, and None for NaN."""
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray):
        return [plain(item) for item in value.tolist()]
    if isinstance(value, float):
        return float(value) if np.isfinite(value) else None
    return value


@dataclass(frozen=True)
class Scorecard:
    """Estimates beside the true values, `(sample, parameter)`, for maps that have an estimate."""

    estimates: Estimates
    truth: Array
    priors: Priors

    @property
    def errors(self) -> Array:
        """Estimate minus truth, `(sample, parameter)`."""
        errors: Array = self.estimates.mean - self.truth
        return errors

    def scores(self, column: int) -> dict[str, Score]:
        """Every score of one parameter. One whose prior reaches 0 has no percent error."""
        truth, estimate = self.truth[:, column], self.estimates.mean[:, column]
        error = estimate - truth
        prior = self.priors[self.priors.names[column]]
        (low, high), (lower, upper) = prior.bounds, prior.quantile(np.array([0.25, 0.75]))
        central = (lower <= truth) & (truth <= upper)
        unexplained, r2_error = ratio(error**2, (truth - average(truth)[0]) ** 2)
        slope, intercept = straight_line(truth, estimate)
        sigma = self.estimates.sigma
        return {
            "mean_percent_error": average(100 * np.abs(error / truth) if low * high > 0 else None),
            "mae": average(np.abs(error)),
            "rmse": root_mean_square(error),
            "r2": (1 - unexplained, r2_error),
            "slope": slope,
            "intercept": intercept,
            "coverage_68": self.coverage(0.68, column),
            "coverage_95": self.coverage(0.95, column),
            "bias": average(error),
            "scatter": scatter(error),
            "mean_sigma": average(None if sigma is None else sigma[:, column]),
            "scatter_over_slope": scatter_over_slope(truth[central], estimate[central]),
        }

    def coverage(self, probability: float, column: int) -> Score:
        """The share of maps whose central interval of that probability holds the truth."""
        inside = self.estimates.covers(self.truth, probability)
        return average(None if inside is None else inside[:, column])

    def against_truth(self, column: int) -> dict[str, Array]:
        """The bias and the scatter, with their errors, in bins of equal prior probability."""
        prior = self.priors[self.priors.names[column]]
        bins = np.digitize(self.truth[:, column], prior.quantile(np.arange(1, BINS) / BINS))
        errors = [self.errors[bins == number, column] for number in range(BINS)]
        bias, width = np.array([[average(e), scatter(e)] for e in errors]).transpose(1, 2, 0)
        return {
            "truth": prior.quantile((np.arange(BINS) + 0.5) / BINS),
            "bias": bias[0],
            "bias_error": bias[1],
            "scatter": width[0],
            "scatter_error": width[1],
        }
