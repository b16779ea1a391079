"""What a bound gives."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cmbforge.analysis.bounds.least_error import best_scores
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.instrument.observing import Instrument
from cmbforge.simulations.priors import Priors

NOT_RIGID = "a foreground is no rigid template, and its cost cannot be counted"


@dataclass(frozen=True)
class FisherBound:
    """The information limit of an experiment."""

    sigma: dict[str, float]
    """What the maps say of each parameter at the centre of the prior, without its own prior. It
    is marginal over the other parameters and the nuisances, with theirs.

    It is inf for a parameter that the maps do not show, and NaN where no figure can be given.
    """
    method: str
    """How it was found, or why it was not, as a phrase."""
    ceiling: Array
    """A sure upper limit, `(parameter,)`, on the `van_trees.tapered_mean` of the information
    about each parameter. The leak test rests on it."""
    best_scores: dict[str, float] | None = None
    """The lowest `mae` and highest `r2` that the prior allows, where σ is the same all over it."""
    joint_errors: Callable[[], Array] | None = None
    """Computes `least_errors` where σ changes over the prior, or the parameters are degenerate."""
    multipoles: range | None = None
    """Those that it reads, if it leaves out some of the sky's."""
    is_strict: bool = True
    """Whether `sigma` is a limit. If not, it is a forecast that an estimator may beat."""

    @property
    def has_figure(self) -> bool:
        """Whether `sigma` is given."""
        return not np.isnan(list(self.sigma.values())).any()

    def least_errors(self, priors: Priors) -> Array:
        """The mean absolute error that it and the priors allow, `(parameter,)`."""
        if self.joint_errors:
            return self.joint_errors()
        return np.array([best_scores(self.sigma[name], priors[name])[0] for name in priors])


def without_figure(priors: Priors, reason: str, ceiling: Array) -> FisherBound:
    """A bound that serves the leak test alone."""
    return FisherBound(dict.fromkeys(priors, np.nan), reason, ceiling)


def uncounted_aliasing(instrument: Instrument) -> str:
    """The reason for no figure where the aliasing cannot be reckoned with."""
    return (
        f"the multipoles from {3 * instrument.nside} to {instrument.lmax} alias on the grid in a "
        "way that cannot be counted: raise sky.nside, or set sky.lmax below 3 nside"
    )


def span(multipoles: range) -> str:
    """A range of multipoles, as a `method` names it."""
    return f"from ℓ = {multipoles.start} to {multipoles.stop - 1}"


def describe(source: str, approximations: list[str], nuisances: list[str]) -> str:
    """A bound's `method`."""
    clauses = ["approximate"] * bool(approximations) + [f"from {source}", *approximations]
    if nuisances:
        clauses.append(f"marginalised over {' and '.join(nuisances)}")
    return ", ".join(clauses)


def marginal_sigma(information: Array) -> Array:
    """The roots of the diagonal of the inverse, with inf along any degenerate direction."""
    scale = np.sqrt(information.diagonal().clip(1e-300))
    strengths, axes = np.linalg.eigh(information / np.outer(scale, scale))
    inflation = axes**2 @ (1 / strengths.clip(1e-14))
    sigma: Array = np.where(inflation < 1e9, np.sqrt(inflation) / scale, np.inf)
    return sigma
