"""Classical estimators, one a file: what a network is measured against."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

import numpy as np
from scipy.special import ndtri

from cmbforge.analysis.marginals import LEVELS, SAMPLED_MAPS, Estimates
from cmbforge.analysis.withheld import Withheld
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import Room
from cmbforge.simulations.simulator import Simulator

__all__ = ["ESTIMATORS", "ClassicalEstimator", "SamplerName", "Withheld", "estimates_of"]

ESTIMATORS = Room(__name__, "classical estimator")
SamplerName = Literal["auto", "emcee"]
DRAWS = 1024


class ClassicalEstimator(ABC):
    """A subclass gives `estimate`, and may say more of itself in the attributes.

    Its `__init__` takes its options, and any of `simulator`, `multipoles`, `spread` and `memo` that
    it asks for. It may raise `Withheld` with the reason why it cannot be given for that experiment.
    """

    valid: bool = True
    """Whether its error bars can be relied on. If not, it serves for comparison alone."""
    is_optimal: bool = False
    """Whether it is the true posterior mean, but for its caveat. To beat it is then a leak."""
    stands_in: bool = False
    """Whether it is left out where an estimator that `is_optimal` runs."""
    caveat: str | None = None
    """What it gets wrong or leaves out of these maps, as a sentence."""
    capacity: int | None = None
    """The most maps that it is given unless the user asks for more, or None for all."""
    batch: int = 1
    """The fewest maps whose measurements are gathered for one call of `estimate`."""

    @classmethod
    def applies(cls, simulator: Simulator) -> bool:
        """Whether it is meant at all for the experiment that `simulator` draws."""
        return True

    @property
    def measurer(self) -> object:
        """Estimators that give the same object here measure alike, and do so once for them all."""
        return self

    def measure(self, maps: Array) -> Array:
        """From `maps` to what `estimate` needs of each, `(sample, ...)`: by default, all.

        In a dear evaluation it runs on Ray's workers, each with a copy of the estimator.
        """
        return maps.copy()

    @abstractmethod
    def estimate(self, measurements: Array, /) -> tuple[Array, Array] | Array | Estimates:
        """The parameters of some skies, in the order of `simulator.priors`.

        Args:
            measurements: Unless `measure` is overridden, the maps: masked, NESTED and in µK,
                `(sample, channel × field, cell)`.

        Returns:
            Means `(sample, parameter)` and Gaussian error bars that broadcast to them; or
            posterior draws, `(sample, draw, parameter)`. NaN leaves a map out.

        Raises:
            Withheld: If it cannot answer for these maps.
        """


def measure_all(
    estimators: Mapping[str, ClassicalEstimator], maps: Array, counts: Mapping[str, int]
) -> dict[str, Array | str]:
    """For each name in `counts`, the measurements of that many maps, or the reason for none."""
    by_measurer: dict[int, Array | str] = {}
    measured: dict[str, Array | str] = {}
    for name in sorted(counts, key=lambda name: -counts[name]):
        estimator = estimators[name]
        if (key := id(estimator.measurer)) not in by_measurer:
            try:
                by_measurer[key] = estimator.measure(maps[: counts[name]])
            except Withheld as reason:
                by_measurer[key] = str(reason)
        found = by_measurer[key]
        measured[name] = found if isinstance(found, str) else found[: counts[name]]
    return {name: measured[name] for name in counts}


def estimates_of(estimator: ClassicalEstimator, measurements: Array, columns: int) -> Estimates:
    """Its answer for `columns` parameters, in whichever form it gives that.

    Raises:
        InputError: If the answer has another shape than `ClassicalEstimator.estimate` asks for.
    """
    answer, shape = estimator.estimate(measurements), (len(measurements), columns)
    if isinstance(answer, Estimates):
        return answer
    if not isinstance(answer, tuple):
        if np.ndim(answer) == 3 and np.shape(answer)[::2] == shape:
            return Estimates.of(answer)
    elif len(answer) == 2 and np.shape(answer[0]) == shape:
        mean, sigma = (np.asarray(part, float) for part in answer)
        with suppress(ValueError):
            sigma = np.broadcast_to(sigma, shape)
        if sigma.shape == shape and not np.any(sigma < 0):
            return normal_estimates(mean, sigma.copy())
    raise InputError(
        f"{type(estimator).__name__}.estimate gave something else for {shape[0]} maps: return "
        f"means and positive sigmas, each {shape}, or draws ({shape[0]}, draw, {shape[1]})."
    )


def normal_estimates(mean: Array, sigma: Array, correlation: Array | None = None) -> Estimates:
    """Gaussian posteriors, from two `(sample, parameter)` and any `(parameter, parameter)`."""
    offsets = ndtri((np.arange(DRAWS) + 0.5) / DRAWS)[:, None].repeat(mean.shape[1], axis=1)
    offsets = np.random.default_rng(0).permuted(offsets, axis=0)
    if correlation is not None:
        offsets = offsets @ np.linalg.cholesky(correlation).T
    draws = mean[:SAMPLED_MAPS, None] + sigma[:SAMPLED_MAPS, None] * offsets
    return Estimates(mean, sigma, mean[..., None] + sigma[..., None] * ndtri(LEVELS), draws)
